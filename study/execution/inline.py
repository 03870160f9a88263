"""The executor that computes one stage at a time in this process, for a debugger or a machine without Ray."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from cluster.cores import usable_cores
from cluster.faults import Attempts
from cluster.resources import Provision
from search_spaces.errors import InputError
from search_spaces.stage_kinds import stage_kind
from study.execution.engine import Engine, allocate
from study.execution.news import Journal, News
from study.search.fold_planner import missing_stages, ready_stages
from study.stages.job import Job
from study.workspace.records import Curve
from study.workspace.stage import Stage
from study.workspace.store import Damaged


class InlineEngine(Engine):
    """Computes a stage each time that it is polled, for the group that was opened first."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._journal = Journal()
        self._groups: dict[tuple[str, int], Sequence[Stage]] = {}
        self._attempts: dict[str, Attempts] = defaultdict(Attempts)
        self._failures: dict[str, Exception] = {}
        """A stage that has been given up fails everyone who needs it, without running again."""

    @property
    def supply(self) -> float:
        return 0  # no machine can stand idle, so each proposal may wait for all the scores before it

    def load(self, stage: Stage) -> float:
        return 1

    def open(self, requester: str, group: int, stages: Sequence[Stage]) -> None:
        self._groups[requester, group] = stages

    def dismiss(self, requester: str) -> None:
        self._groups = {key: stages for key, stages in self._groups.items() if key[0] != requester}

    def _next_news(self, seconds: float) -> News:
        provision = self._provision
        (requester, group), stages = next(iter(self._groups.items()))
        missing = missing_stages(stages, self.store.has)
        failure = next((self._failures[stage_id] for stage_id in missing if stage_id in self._failures), None)
        if missing and not failure:
            self._attempt(ready_stages(missing)[0], provision)
        else:
            del self._groups[requester, group]
            self._journal.answer(requester, group, failure)
        return self._journal.take()

    @cached_property
    def _provision(self) -> Provision:
        """Settle whether the study uses the GPU. Raises InputError if it asks for more than this machine has."""
        import torch

        resources = self.settings.resources
        has_gpu = torch.cuda.is_available()
        for kind, needs in resources.by_kind().items():
            if needs.gpus and stage_kind(kind).runs_a_model and not has_gpu:
                raise InputError(
                    f"resources: gpus is {needs.gpus:g}, but PyTorch {torch.__version__} finds no GPU. Check with "
                    "nvidia-smi that this machine sees a card, or set it to 0."
                )
            if needs.cpus and needs.cpus > usable_cores():
                raise InputError(
                    f"resources: cpus is {needs.cpus}, but this process may use {usable_cores()} cores. Ask for fewer."
                )
        return Provision(resources, self.settings.splits.folds, has_gpu)

    def _attempt(self, stage: Stage, provision: Provision) -> None:
        stage_id = str(stage)
        if stage.kind == "pack":  # the driver packs the images at its start
            self._failures[stage_id] = Damaged(stage_id)
            return
        running = self._journal.begin(stage)
        try:
            self._compute(stage, provision)
        except Exception as error:
            if self._attempts[stage_id].should_retry(error, running.share):
                self._journal.note_retry(stage, error)
            else:
                error.__context__ = error.__cause__ = None  # their frames would keep the model in memory
                self._failures[stage_id] = error.with_traceback(None)
        else:
            self._journal.news.finished.append(stage_id)
        finally:
            self._journal.end(stage)

    def _compute(self, stage: Stage, provision: Provision) -> None:
        def on_progress(share: float, curve: Curve) -> None:
            self._journal.progress(str(stage), share, curve)
            self.usage.update([], self._journal.news.running)

        allocation = allocate(provision, stage, self.nodes)
        scratch = self.folder.scratch / stage.key
        seconds = provision.resources.checkpoint_seconds
        job = Job(
            stage, self.store, scratch, allocation.cpus, allocation.gpus > 0, seconds, allocation.gpus, on_progress
        )
        with _borrowing_torch(job.gpu):
            job.run()


@contextmanager
def _borrowing_torch(uses_gpu: bool) -> Iterator[None]:
    """Give a stage the state that it would find in a worker, and give the caller's state back afterwards."""
    import torch

    threads = torch.get_num_threads()
    tunes_kernels = torch.backends.cudnn.benchmark
    if uses_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if uses_gpu else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = tunes_kernels
