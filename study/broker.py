"""The one Ray actor through which stages are asked for, so that each runs once however many trials want it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ray

from cluster.launch import train_on_workers
from cluster.resources import Allocation
from study.records import Ledger, Running, Scores
from study.stages.job import Job
from study.store import KINDS, Stage, Store
from study.workspace import write_record

LEDGER_SECONDS = 5


@ray.remote
def compute(job: Job) -> None:
    job.run()


@ray.remote(num_cpus=0, max_calls=1)
def compute_on_workers(job: Job, allocation: Allocation) -> None:
    train_on_workers(job.run, allocation, job.stage.key, job.scratch.parent / "ray-train")


class Broker:
    def __init__(
        self, store: Store, scratch: Path, allocation: Allocation, checkpoint_seconds: float, ledger: Ledger, file: Path
    ) -> None:
        self.store, self.scratch, self.allocation = store, scratch, allocation
        self.checkpoint_seconds, self.ledger, self.ledger_file = checkpoint_seconds, ledger, file
        self.requests: dict[str, Sequence[Sequence[Stage]]] = {}
        self.producers: dict[str, asyncio.Task[None]] = {}
        self.waiting: Counter[str] = Counter()
        self.counted: set[tuple[str, str]] = set()
        self.started: dict[str, float] = {}
        self.saved_at = 0.0
        # Ray queues tasks for nothing, but a Ray Train run that waits for its workers holds two processes.
        self.trainings = asyncio.Semaphore(allocation.slots // allocation.workers)

    async def expect(self, asker: str, groups: Sequence[Sequence[Stage]]) -> None:
        """Leave groups of stages, such as a configuration's folds, to be asked for by their index."""
        self.requests[asker] = groups

    async def scores(self, asker: str, index: int) -> Scores:
        stages = self.requests[asker][index]
        await _all(self._obtain(stage, asker) for stage in stages)
        return self.store.scores(stages)

    async def progress(self, key: str, share: float) -> None:
        if running := self.ledger.running.get(key):
            running.share, running.seconds = share, time.monotonic() - self.started.setdefault(key, time.monotonic())
            if time.monotonic() - self.saved_at > LEDGER_SECONDS:
                await self.save()

    async def snapshot(self) -> Ledger:
        return self.ledger

    async def save(self) -> None:
        self.saved_at = time.monotonic()
        write_record(self.ledger_file, self.ledger)

    async def _obtain(self, stage: Stage, asker: str) -> None:
        key = stage.key
        produces = key not in self.producers and not self.store.has(stage)
        if produces:
            self.producers[key] = asyncio.create_task(self._produce(stage, asker))
        is_new = (asker, key) not in self.counted
        self.counted.add((asker, key))
        if producer := self.producers.get(key):
            self.waiting[key] += 1
            try:
                await asyncio.shield(producer)
            finally:
                self.waiting[key] -= 1
                if not self.waiting[key] and not producer.done():  # nobody wants it any more
                    self.producers.pop(key).cancel()
        if is_new and not produces:
            self._count_reused(stage, asker)

    def _count_reused(self, stage: Stage, asker: str) -> None:
        """A reused result also spares all that it rests on."""
        self.ledger.tally(stage.kind).reused += 1
        for needed in stage.needs:
            if (asker, needed.key) not in self.counted:
                self.counted.add((asker, needed.key))
                self._count_reused(needed, asker)

    async def _produce(self, stage: Stage, asker: str) -> None:
        await _all(self._obtain(needed, asker) for needed in stage.needs)
        needs, allocation, key = KINDS[stage.kind].needs, self.allocation, stage.key
        gpus = 0 if needs == "cpu" else allocation.gpus
        me = ray.get_runtime_context().current_actor
        job = Job(stage, self.store, self.scratch / key, allocation.cpus, gpus > 0, self.checkpoint_seconds)
        job.on_progress = lambda share: me.progress.remote(key, share)
        self.ledger.running[key] = Running(kind=stage.kind, work=stage.work)
        try:
            if needs == "workers" and allocation.uses_train:
                async with self.trainings:
                    await _finish(compute_on_workers.remote(job, allocation))
            else:
                await _finish(compute.options(name=stage.kind, num_cpus=allocation.cpus, num_gpus=gpus).remote(job))
        finally:
            self.ledger.running.pop(key, None)
        tally = self.ledger.tally(stage.kind)
        tally.computed += 1
        tally.seconds += self.store.facts(stage)["seconds"]
        tally.work += stage.work
        await self.save()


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
