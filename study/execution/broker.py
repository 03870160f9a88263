"""The one Ray actor through which stages are asked for, so that each runs once however many trials want it."""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup

from cluster.launch import CERTAIN, train_on_workers
from cluster.reservation import reserved
from cluster.resources import Allocation, Node, Provision
from cluster.supply import beside_me
from search_spaces.resources import GENERATORS
from study.stages.job import Job
from study.workspace.files import Location
from study.workspace.records import Curve, Running
from study.workspace.stage import KINDS, Stage
from study.workspace.store import Damaged, Store

ATTEMPTS = 3
"""In a row, without getting further than before."""
PAUSE_SECONDS = 2


class Outcome(NamedTuple):
    group: int
    error: str | None = None
    """The name of the exception that stopped it."""
    message: str = ""


@dataclass
class News:
    finished: list[str] = field(default_factory=list)
    """Places of the stages computed since the last news."""
    running: dict[str, Running] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _run(job: Job) -> None:
    job.run()


compute = ray.remote(max_retries=0)(_run)
# A process that has used CUDA keeps its card and its memory, whichever card Ray gives its next task.
compute_on_gpu = ray.remote(max_retries=0, max_calls=1)(_run)


@ray.remote(num_cpus=0, max_calls=1, max_retries=0)
def compute_on_workers(job: Job, allocation: Allocation, reservation: PlacementGroup) -> None:
    train_on_workers(job.run, allocation, reservation, job.scratch.parent / "ray-train", job.gpu)


def allocate(provision: Provision, stage: Stage, nodes: Sequence[Node]) -> Allocation:
    return provision.allocation(stage.kind, KINDS[stage.kind].runs_a_model, stage.batch_size, nodes)


class Broker:
    """A requester, such as a configuration, opens groups of stages, such as its folds, and hears how each ends."""

    def __init__(self, store: Store, scratch: Location, provision: Provision, nodes: Sequence[Node], cuda: bool):
        self.store, self.scratch, self.provision, self.nodes, self.cuda = store, scratch, provision, nodes, cuda
        self.groups: dict[str, list[asyncio.Task[None]]] = defaultdict(list)
        self.outcomes: dict[str, list[Outcome | None]] = defaultdict(list)
        self.changed = asyncio.Condition()
        self.producers: dict[str, asyncio.Task[None]] = {}
        self.waiting: Counter[str] = Counter()
        self.started: dict[str, float] = {}
        self.latest = News()

    async def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        self.groups[requester].append(asyncio.create_task(self._answer(requester, group, stages)))

    async def close(self, requester: str) -> None:
        """Stop whatever nobody else waits for."""
        for task in self.groups.pop(requester, ()):
            task.cancel()
        await self._tell(requester, None)

    async def stop(self) -> None:
        """Cancel every stage, and return once their reservations are given up. Killing the broker would leave those."""
        tasks = [*itertools.chain(*self.groups.values()), *self.producers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def outcome(self, requester: str, index: int) -> Outcome | None:
        """The requester's outcomes in the order that they came, and None once it is closed."""
        async with self.changed:
            await self.changed.wait_for(lambda: len(self.outcomes[requester]) > index)
        return self.outcomes[requester][index]

    async def news(self, nodes: Sequence[Node]) -> News:
        news, self.latest, self.nodes = self.latest, News(running=self.latest.running), nodes
        return news

    async def progress(self, place: str, share: float, curve: Curve) -> None:
        if running := self.latest.running.get(place):
            seconds = time.monotonic() - self.started.setdefault(place, time.monotonic())
            running.has_started, running.seconds = True, seconds
            running.share, running.curve = max(share, running.share), curve or running.curve

    async def _tell(self, requester: str, outcome: Outcome | None) -> None:
        async with self.changed:
            self.outcomes[requester].append(outcome)
            self.changed.notify_all()

    async def _answer(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        try:
            await _all(map(self._obtain, stages))
        except Exception as error:
            await self._tell(requester, Outcome(group, type(error).__name__, str(error)))
        else:
            await self._tell(requester, Outcome(group))

    async def _obtain(self, stage: Stage) -> None:
        place = str(stage)
        if place not in self.producers:  # one that failed stays, so that it fails everyone at once
            self.store.forget(stage)
            if self.store.has(stage):
                return
            self.producers[place] = asyncio.create_task(self._produce(stage))
        producer = self.producers[place]
        self.waiting[place] += 1
        try:
            await asyncio.shield(producer)
        finally:
            self.waiting[place] -= 1
            if not self.waiting[place] and not _has_failed(producer):
                self.producers.pop(place).cancel()  # it is stored, or nobody wants it any more

    async def _produce(self, stage: Stage) -> None:
        if stage.kind == "pack":  # only the driver has the files, and it packs them at its start
            raise Damaged(str(stage))
        place, failures, furthest = str(stage), 0, 0.0
        while not self.store.has(stage):
            await _all(map(self._obtain, stage.needs))
            self.latest.running[place] = running = Running(kind=stage.kind, work=stage.work)
            try:
                await self._compute(stage)
                break
            except ray.exceptions.RayError as error:
                cause = _cause_of(error)
                failures, furthest = 1 if running.share > furthest else failures + 1, max(furthest, running.share)
                if isinstance(cause, CERTAIN) or failures >= ATTEMPTS:
                    raise cause from None
                self.latest.notes.append(f"A {stage.kind} stage goes on after a fault: {_first_line(cause)}")
            finally:
                self.latest.running.pop(place, None)
                self.started.pop(place, None)
            await asyncio.sleep(PAUSE_SECONDS)
        self.latest.finished.append(place)

    async def _compute(self, stage: Stage) -> None:
        place = str(stage)
        allocation = allocate(self.provision, stage, self.nodes)
        me = ray.get_runtime_context().current_actor
        seconds = self.provision.resources.checkpoint_seconds
        job = Job(
            stage, self.store, self.scratch / stage.key, allocation.cpus, self.cuda and allocation.gpus > 0, seconds
        )
        job = replace(
            job, gpu_share=allocation.gpus, on_progress=lambda share, curve: me.progress.remote(place, share, curve)
        )
        # One CPU worker runs the same loop in a warm process, and spares Ray Train's start-up.
        if stage.kind not in GENERATORS or (allocation.workers == 1 and not allocation.gpus):
            task: Any = compute_on_gpu if allocation.gpus else compute
            return await _finish(
                task.options(name=stage.kind, num_cpus=allocation.cpus, num_gpus=allocation.gpus).remote(job)
            )
        # A reservation that waits holds no process, and tells an autoscaler that more nodes are wanted.
        with reserved(allocation) as reservation:
            await reservation.ready()
            await _finish(
                compute_on_workers.options(scheduling_strategy=beside_me()).remote(job, allocation, reservation)
            )


def _has_failed(task: asyncio.Task[None]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is not None


def _cause_of(error: BaseException) -> BaseException:
    """What the stage raised, without Ray's wrappings."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return MemoryError(
            "out of memory: Ray ended the stage to save its node. Raise resources.cpus, so that fewer run."
        )
    return error


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


async def _finish(task: Any) -> None:
    try:
        await task
    except asyncio.CancelledError:
        # By ending the process. An interrupt can land in the worker's next task, or in the middle of an import.
        ray.cancel(task, force=True)
        raise


async def _all(awaitables: Iterable[Awaitable[None]]) -> None:
    """Like `asyncio.gather`, but the first failure ends the wait for the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
