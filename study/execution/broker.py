"""The one Ray actor through which stages are asked for, so that each runs once however many trials want it."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from cluster.faults import Attempts
from cluster.launch import train_on_workers
from cluster.reservation import reserved
from cluster.resources import Allocation, Node, Provision
from cluster.supply import beside_me
from search_spaces.stage_kinds import trains_a_generator
from study.execution.engine import allocate
from study.execution.news import Journal, News
from study.stages.job import Job
from study.workspace.files import Location
from study.workspace.records import Curve
from study.workspace.stage import Stage
from study.workspace.store import Damaged, Store

PAUSE_SECONDS = 2


def _run(job: Job) -> None:
    job.run()


compute = ray.remote(max_retries=0)(_run)
# A process that has used CUDA keeps its card and its memory, whichever card Ray gives its next task.
compute_on_gpu = ray.remote(max_retries=0, max_calls=1)(_run)


@ray.remote(num_cpus=0, max_calls=1, max_retries=0)
def compute_on_workers(job: Job, allocation: Allocation, reservation: PlacementGroup) -> None:
    train_on_workers(job.run, allocation, reservation, job.scratch.parent / "ray-train", job.gpu)


class Broker:
    """Runs a Ray task for each missing stage of the groups that are open, and passes Tune's trials their results."""

    def __init__(self, store: Store, scratch: Location, provision: Provision, nodes: Sequence[Node], cuda: bool):
        self.store = store
        self.scratch = scratch
        self.provision = provision
        self.nodes = nodes
        self.cuda = cuda
        self.groups: dict[str, list[asyncio.Task[None]]] = defaultdict(list)
        self.producers: dict[str, asyncio.Task[None]] = {}
        self.waiting: Counter[str] = Counter()
        self.journal = Journal()
        self.has_outcomes = asyncio.Event()
        self.results: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        self.groups[requester].append(asyncio.create_task(self._answer(requester, group, stages)))

    async def close(self, requester: str) -> None:
        """Stop whatever nobody else waits for."""
        for task in self.groups.pop(requester, ()):
            task.cancel()

    async def stop(self) -> None:
        """Cancel every stage, and return once their reservations are given up. Killing the broker would leave those."""
        tasks = [*itertools.chain(*self.groups.values()), *self.producers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def news(self, nodes: Sequence[Node], seconds: float) -> News:
        """Learn the cluster's nodes, wait up to `seconds` for an outcome, and return the news."""
        self.nodes = nodes
        with suppress(TimeoutError):
            await asyncio.wait_for(self.has_outcomes.wait(), seconds)
        self.has_outcomes.clear()
        return self.journal.take()

    async def progress(self, stage_id: str, share: float, curve: Curve) -> None:
        self.journal.progress(stage_id, share, curve)

    async def add_result(self, trial_id: str, result: Any) -> None:
        self.results[trial_id].put_nowait(result)

    async def next_result(self, trial_id: str) -> Any:
        """Wait for what this Tune trial has to report next."""
        return await self.results[trial_id].get()

    async def _answer(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        try:
            await _all(map(self._obtain, stages))
        except Exception as error:
            self.journal.answer(requester, group, error)
        else:
            self.journal.answer(requester, group)
        self.has_outcomes.set()

    async def _obtain(self, stage: Stage) -> None:
        stage_id = str(stage)
        if stage_id not in self.producers:  # one that failed stays, so that it fails everyone at once
            self.store.forget(stage)
            if self.store.has(stage):
                return
            self.producers[stage_id] = asyncio.create_task(self._produce(stage))
        producer = self.producers[stage_id]
        self.waiting[stage_id] += 1
        try:
            await asyncio.shield(producer)
        finally:
            self.waiting[stage_id] -= 1
            if not self.waiting[stage_id] and not _has_failed(producer):
                self.producers.pop(stage_id).cancel()  # it is stored, or nobody wants it any more

    async def _produce(self, stage: Stage) -> None:
        if stage.kind == "pack":  # only the driver has the files, and it packs them at its start
            raise Damaged(str(stage))
        attempts = Attempts()
        while not self.store.has(stage):
            await _all(map(self._obtain, stage.needs))
            running = self.journal.begin(stage)
            try:
                await self._compute(stage)
                break
            except ray.exceptions.RayError as error:
                cause = _cause_of(error)
                if not attempts.should_retry(cause, running.share):
                    raise cause from None
                self.journal.note_retry(stage, cause)
            finally:
                self.journal.end(stage)
            await asyncio.sleep(PAUSE_SECONDS)
        self.journal.news.finished.append(str(stage))

    async def _compute(self, stage: Stage) -> None:
        stage_id = str(stage)
        allocation = allocate(self.provision, stage, self.nodes)
        me = ray.get_runtime_context().current_actor
        seconds = self.provision.resources.checkpoint_seconds
        job = Job(
            stage, self.store, self.scratch / stage.key, allocation.cpus, self.cuda and allocation.gpus > 0, seconds
        )
        job = replace(
            job, gpu_share=allocation.gpus, on_progress=lambda share, curve: me.progress.remote(stage_id, share, curve)
        )
        # One CPU worker runs the same loop in a warm process, and spares Ray Train's start-up.
        if not trains_a_generator(stage.kind) or (allocation.workers == 1 and not allocation.gpus):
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
    """Return what the stage raised, without Ray's wrappings."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return MemoryError(
            "out of memory: Ray ended the stage to save its node. Raise resources.cpus, so that fewer run."
        )
    return error


async def _finish(task: Any) -> None:
    try:
        await task
    except asyncio.CancelledError:
        # By ending the process. An interrupt can land in the worker's next task, or in the middle of an import.
        ray.cancel(task, force=True)
        raise


async def _all(awaitables: Iterable[Awaitable[None]]) -> None:
    """Wait as `asyncio.gather` does, except that the first failure ends the wait for the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
