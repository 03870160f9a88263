"""One run of a study, from its plan to its conclusion."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from search_spaces.defaults import Defaults
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.data.packing import pack
from study.execution.engine import Engine
from study.execution.sweep import Sweep
from study.execution.usage import Usage
from study.runner.finalists import conclude
from study.runner.plan import Plan, make_plan
from study.runner.progress import Display
from study.runner.resume import is_stale, resume
from study.search.proposals import Search
from study.stages.graph import Graph
from study.tracking.tracker import Tracker, tracking_uri
from study.workspace import files
from study.workspace.arrays import IMAGES
from study.workspace.former_keys import adopt_checkpoints
from study.workspace.layout import StudyFolder, Workspace
from study.workspace.locks import repeating
from study.workspace.node_cache import NodeCache
from study.workspace.records import StudyRecord
from study.workspace.store import Store


@dataclass(frozen=True)
class Driving:
    """What a study's one writer holds."""

    plan: Plan
    record: StudyRecord
    search: Search
    engine: Engine


def drive(settings: Settings, defaults: Defaults, workspace: Workspace, display: Display) -> None:
    uri = tracking_uri(settings, workspace)
    with driving(settings, defaults, workspace, display) as run:
        search, engine, revision = run.search, run.engine, run.engine.usage.revision
        tracker = Tracker(uri, settings, run.record, workspace, display.say)
        # The engine ends first, so that the cluster is let go before the models are exported.
        with tracker.following(search.configurations, engine.usage.ledger), engine, showing(run, display):
            Sweep(search, engine, revision).run()
            conclude(settings, search.graph, search.configurations, engine, revision)
        if not any(own.retry for own in search.configurations):
            files.remove(engine.folder.scratch)


@contextmanager
def driving(
    settings: Settings, defaults: Defaults, workspace: Workspace, display: Display, as_it_was: bool = False
) -> Iterator[Driving]:
    """Check everything, become the study's one writer, pack its images and bring its records up to date.

    With `as_it_was`, raises InputError if its scores no longer hold.
    """
    workspace.require_writable()
    folder = workspace.study(settings.name)
    plan = make_plan(settings, workspace, download=True)
    workspace.create()
    with folder.driving():
        if folder.state() != plan.found:
            plan = make_plan(settings, workspace, download=True)  # another driver wrote on while this one planned
        if as_it_was and is_stale(folder, settings, plan.graph, plan.record, plan.configurations):
            raise InputError("The data or the weights have changed since the study ran. `study run` scores it again.")
        display.introduce(plan)
        if not as_it_was:
            display.expect(plan.work)
        store = Store(workspace.store.root, NodeCache(folder.cache_name(), settings.resources.cache))
        try:
            packed = pack_images(plan.graph, store, folder)
            _tell_of_damaged_records(plan, folder, display)
            adopt_checkpoints(plan.work, folder.scratch)
            # Before the record, so that no image is trained on that the history lacks.
            plan.history.save(folder, plan.graph.cohort, plan.graph.division.assignment)
            record, configurations = resume(folder, settings, defaults, plan.graph, plan.record, plan.configurations)
            if plan.record and record.revision != plan.record.revision:
                display.say(
                    "The data, the weights or this program changed since the last run. Patients keep their parts, and "
                    "the same configurations are scored again from whatever stages still hold."
                )
            usage = Usage(workspace, store, folder, folder.revision(record.revision))
            usage.claim("images", [own[0] for own in plan.graph.packed.values()])
            # Until that claim, `study gc` was free to take them.
            usage.update(packed + pack_images(plan.graph, store, folder), {})
            claimed = usage.revision.claimed()
            for own in (own for own in configurations if not own.targets or str(own.number) not in claimed):
                targets = plan.graph.targets(settings.configured(own.params))
                usage.claim(str(own.number), itertools.chain(*targets))
                own.targets = [list(map(str, stages)) for stages in targets]
                usage.revision.save(own)
            with Engine(settings, store, folder, usage, plan.work, plan.graph.revisions, display.say) as engine:
                try:
                    yield Driving(plan, record, Search(settings, plan.graph, configurations, store), engine)
                finally:
                    usage.save()
        finally:
            store.cache.clear()


def _tell_of_damaged_records(plan: Plan, folder: StudyFolder, display: Display) -> None:
    restored = {configuration.number for configuration in plan.configurations}
    for number in folder.revision(plan.record.revision).damaged_numbers() if plan.record else ():
        if number in restored:
            display.say(f"The record of configuration #{number} was damaged. It is restored from its stored stages.")
        else:
            display.say(f"The record of configuration #{number} was damaged, and is lost. The search proposes another.")


@contextmanager
def showing(run: Driving, display: Display) -> Iterator[None]:
    def show() -> None:
        display.update(run.search.configurations, run.engine.usage.ledger)

    with display.live():
        try:
            with repeating(show, 1):
                yield
        finally:
            show()


def pack_images(graph: Graph, store: Store, folder: StudyFolder) -> list[str]:
    """On the driver and before Ray starts: only this machine needs the files, and a bad one costs no training."""
    packed, faults = [], []
    for stage, rows, preprocessing in graph.packed.values():
        if not store.is_sound(stage):
            started = time.monotonic()
            try:
                with store.writing(stage, folder.scratch) as (out, facts):
                    pack(rows, preprocessing, out / IMAGES)
                    facts["seconds"] = time.monotonic() - started
                packed.append(str(stage))
            except InputError as error:
                faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    return packed
