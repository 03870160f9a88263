"""One run of a study, from its plan to its conclusion."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.conclusion import conclude
from study.continuation import resume
from study.data.packing import pack
from study.engine import Engine
from study.graph import Graph
from study.plan import make_plan
from study.progress import Display
from study.records import Ledger
from study.search import Search
from study.stages.job import IMAGES
from study.sweep import sweep
from study.tracking import Tracker
from study.workspace import StudyFolder, Workspace, write_record


def drive(settings: Settings, workspace: Workspace, display: Display) -> None:
    folder = workspace.study(settings.name)
    plan = make_plan(settings, workspace, download=True)
    workspace.create()
    with folder.driving(), ExitStack() as stack:
        if (latest := folder.record()) and folder.revision(latest.revision).configurations() != plan.configurations:
            plan = make_plan(settings, workspace, download=True)  # another driver wrote on while this one planned
        display.introduce(plan)
        ledger = _pack_images(plan.graph, workspace, folder)
        record, configurations = resume(folder, settings, plan.graph, plan.record, plan.configurations)
        if plan.record and record.revision != plan.record.revision:
            display.say(
                "The data, the weights or this program changed since the last run. Patients keep their parts, and the "
                "same configurations are scored again from whatever stages still hold."
            )
        revision, search = folder.revision(record.revision), Search(settings, plan.graph, configurations)
        tracker = Tracker(settings, record, workspace, display.say)
        stack.callback(tracker.finish)
        engine = Engine(settings.resources, workspace.store, folder, ledger, stack.enter_context(ExitStack()))
        write_record(engine.ledger_file, ledger)

        def show() -> None:
            display.update(search.configurations, engine.poll(), engine.allocation.slots if engine.allocation else 1)

        stack.enter_context(display.live())
        stack.callback(show)
        stack.enter_context(_repeating(show, 1))
        stack.enter_context(_repeating(lambda: tracker.follow(search.configurations), 5))
        sweep(search, engine, revision)
        conclude(settings, plan.graph, search.configurations, engine.scores, workspace.store, folder, revision)
        if not any(own.retry for own in search.configurations):
            stack.callback(shutil.rmtree, folder.scratch, ignore_errors=True)


def _pack_images(graph: Graph, workspace: Workspace, folder: StudyFolder) -> Ledger:
    """On the driver and before Ray starts: only this machine needs the files, and a bad one costs no training."""
    ledger, faults = Ledger(), []
    for stage, rows, preprocessing in graph.packed.values():
        if not workspace.store.has(stage):
            started = time.monotonic()
            try:
                with workspace.store.writing(stage, folder.scratch) as (out, facts):
                    pack(rows, preprocessing, out / IMAGES)
                    facts["seconds"] = time.monotonic() - started
            except InputError as error:
                faults.append(str(error))
            ledger.tally(stage.kind).computed += 1
    if faults:
        raise InputError("\n".join(faults))
    return ledger


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    stop = Event()

    def repeat() -> None:
        action()
        while not stop.wait(seconds):
            action()

    thread = Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
