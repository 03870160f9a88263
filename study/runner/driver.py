"""One run of a study, from its plan to its conclusion."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from search_spaces.defaults import Defaults
from search_spaces.errors import InputError
from search_spaces.settings import Settings
from study.data.packing import pack
from study.execution.engine import Engine
from study.execution.executors import engine_class, new_sweep
from study.execution.sweep import Sweep
from study.execution.usage import Usage
from study.runner.finalists import conclude
from study.runner.plan import Plan, make_plan
from study.runner.progress import Display
from study.runner.resume import is_stale, resume
from study.runner.tracking_switch import prepare_tracking
from study.search.proposals import Search
from study.stages.graph import Graph
from study.workspace import files
from study.workspace.arrays import IMAGES
from study.workspace.former_keys import adopt_checkpoints
from study.workspace.layout import StudyFolder, Workspace
from study.workspace.locks import repeating
from study.workspace.node_cache import NodeCache
from study.workspace.records import Configuration, StudyRecord
from study.workspace.store import Store


@dataclass(frozen=True)
class Driving:
    """What a study's one writer holds."""

    plan: Plan
    record: StudyRecord
    search: Search
    engine: Engine


def drive(
    settings: Settings,
    defaults: Defaults,
    workspace: Workspace,
    display: Display,
    callbacks: Sequence[Any] = (),
    sampler: Any = None,
) -> None:
    """Run the sweep, and then score the finalists on the test patients."""
    follow = prepare_tracking(settings, workspace, display.say)
    with driving(settings, defaults, workspace, display, sampler=sampler) as run:
        search = run.search
        engine = run.engine
        revision = engine.usage.revision
        sweep: Sweep = new_sweep(search, engine, revision, callbacks)
        # The engine ends first, so that the cluster is let go before the models are exported.
        with follow(run.record, search.configurations, engine.usage.ledger), engine, showing(run, display):
            sweep.run()
            conclude(settings, search.graph, search.configurations, engine, revision)
        if not any(configuration.retry for configuration in search.configurations):
            files.remove(engine.folder.scratch)


@contextmanager
def driving(
    settings: Settings,
    defaults: Defaults,
    workspace: Workspace,
    display: Display,
    as_it_was: bool = False,
    sampler: Any = None,
) -> Iterator[Driving]:
    """Check everything, become the study's one writer, pack its images and bring its records up to date.

    With `as_it_was`, the search needs no sampler, and InputError is raised if the study's scores no longer hold.
    """
    new_engine = engine_class(settings.resources)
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
            usage.claim("images", [stage for stage, *_ in plan.graph.packed.values()])
            # Until that claim, `study gc` was free to take them.
            usage.update(packed + pack_images(plan.graph, store, folder), {})
            _claim_targets(configurations, plan, usage)
            with new_engine(settings, store, folder, usage, plan.work, plan.graph.revisions, display.say) as engine:
                try:
                    search = Search(settings, plan.graph, configurations, store, blind=as_it_was, sampler=sampler)
                    yield Driving(plan, record, search, engine)
                finally:
                    usage.save()
        finally:
            store.cache.clear()


def _claim_targets(configurations: Sequence[Configuration], plan: Plan, usage: Usage) -> None:
    claimed = usage.revision.claimed()
    for configuration in configurations:
        if not configuration.targets or str(configuration.number) not in claimed:
            targets = plan.graph.targets(plan.settings.configured(configuration.params))
            usage.claim(str(configuration.number), itertools.chain(*targets))
            configuration.targets = [list(map(str, stages)) for stages in targets]
            usage.revision.save(configuration)


def _tell_of_damaged_records(plan: Plan, folder: StudyFolder, display: Display) -> None:
    restored = {configuration.number for configuration in plan.configurations}
    for number in folder.revision(plan.record.revision).damaged_numbers() if plan.record else ():
        if number in restored:
            display.say(f"The record of configuration #{number} was damaged. It is restored from its stored stages.")
        else:
            display.say(f"The record of configuration #{number} was damaged, and is lost. The search proposes another.")


@contextmanager
def showing(run: Driving, display: Display) -> Iterator[None]:
    """Show the run's progress for the length of the block."""

    def show() -> None:
        display.update(run.search.configurations, run.engine.usage.ledger)

    with display.live():
        try:
            with repeating(show, 1):
                yield
        finally:
            show()


def pack_images(graph: Graph, store: Store, folder: StudyFolder) -> list[str]:
    """Store the packs that are missing, and return their ids.

    The driver does this before any other stage, so only this machine needs the files and a bad one costs no training.
    """
    packed = []
    faults = []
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
