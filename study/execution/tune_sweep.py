"""The sweep as a Ray Tune experiment: a searcher suggests, a trial reports each fold, and a scheduler prunes."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cluster.faults import ATTEMPTS
from cluster.ray_internals import HEAD_NODE
from cluster.session import environment
from search_spaces.errors import InputError, StudyFailed
from study.execution.ray_engine import RayEngine
from study.execution.sweep import Sweep
from study.execution.tune_format import fold_result, fold_results, trial_config, trial_name
from study.execution.tune_storage import lasting_storage, temporary_storage
from study.execution.tune_trial import cross_validate
from study.search.fold_planner import MOST_AT_ONCE, Trial
from study.search.proposals import Search
from study.workspace.layout import Revision
from study.workspace.records import Scores

# The records are the state, so Tune's own logs and its pause at Ctrl-C would only cost time.
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": str(MOST_AT_ONCE),
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
ON_THE_HEAD = {HEAD_NODE: 0.001}  # where no pre-emption ends a trial, and none keeps a GPU node up
POLL_SECONDS = 0.1
LOG_COPY_SECONDS = 30
MOST_REPLAYS = 4
"""At most this many Tune trials at once report configurations that ended from stored folds alone."""


def require_callbacks(callbacks: Sequence[object]) -> None:
    """Raise InputError unless each is a Tune callback."""
    for callback in callbacks:
        if not isinstance(callback, tune.Callback):
            raise InputError(
                f"callbacks: {callback!r} is not a ray.tune.Callback. Give instances, such as CSVLoggerCallback()."
            )


@dataclass
class _Reporter:
    """Links one of the planner's trials to the Tune trial that reports it."""

    trial: Trial
    scored: dict[int, Scores] = field(default_factory=dict)
    """Every fold that it has been given to report, in order. The race enters each when it is reported."""
    tune_id: str | None = None


class TuneSweep(Sweep):
    """Runs a Tune trial for each configuration with stages to compute or, given `callbacks`, for every one."""

    engine: RayEngine

    def __init__(self, search: Search, engine: RayEngine, revision: Revision, callbacks: Sequence[Any] = ()) -> None:
        super().__init__(search, engine, revision)
        self.callbacks = list(callbacks)
        self.tune_trials: list[TuneTrial] = []
        self._reporters: dict[str, _Reporter] = {}
        self._waiting = deque[_Reporter]()
        self._live: dict[str, _Reporter] = {}
        self._names: dict[str, str] = {}
        self._lost = Counter[str]()
        """For each trial, how many of its Tune trials have failed since one last brought a new fold."""

    def suggest(self, tune_id: str) -> Any:
        """Return the config of the next configuration that lacks a Tune trial."""
        replays = sum(not live.trial.is_running for live in self._live.values())
        reporter = next((waiting for waiting in self._waiting if waiting.trial.is_running), None)
        if not reporter and self._waiting and replays < MOST_REPLAYS:
            reporter = self._waiting[0]
        if not reporter:
            return None if self.planner.trials or self._waiting else Searcher.FINISHED
        self._waiting.remove(reporter)
        configuration = reporter.trial.configuration
        reporter.tune_id = tune_id
        self._live[tune_id] = reporter
        self._names[tune_id] = trial_name(configuration)
        for result in fold_results(configuration, reporter.scored, self.search.settings):
            self._send(reporter, result)
        self._send_failure(reporter)
        return trial_config(configuration)

    def should_stop(self, tune_id: str, result: dict[str, Any]) -> bool:
        """Enter a reported fold in the race. Returns whether it was the last of a pruned or a complete trial."""
        reporter = self._live[tune_id]
        trial = reporter.trial
        fold = result["fold"]
        if trial.is_running and fold not in trial.configuration.scores:
            self._lost[trial.name] = 0
            self.record(trial, fold, reporter.scored[fold])
            self._save_progress(trial, fold)
            self.advance()
        has_ended = trial.configuration.state in ("pruned", "complete")
        return has_ended and result["folds"] == len(trial.configuration.scores)

    def on_tune_trial_end(self, tune_id: str, cause: str) -> None:
        """Replace a Tune trial that ended before its configuration did. Its stages have not been disturbed."""
        reporter = self._live.pop(tune_id)
        reporter.tune_id = None
        trial = reporter.trial
        if not trial.is_running:
            return
        self._lost[trial.name] += 1
        if self._lost[trial.name] < ATTEMPTS:
            self._waiting.append(reporter)
        else:
            self.fail(trial, f"its Tune trial failed {ATTEMPTS} times in a row: {cause}", retry=True)
            self.advance()

    def _run_trials(self) -> None:
        if not self._waiting:
            if self.callbacks:
                self.engine.say("No configuration was left to score, so the Tune callbacks were not called.")
            return
        self.engine.start()
        logs = self.engine.folder.path / "tune" / self.engine.usage.file.stem
        if self.callbacks:
            self.engine.say(f"Tune's loggers write to {logs}.")
        storage = lasting_storage(logs, self.tune_trials) if self.callbacks else temporary_storage()
        snapshots = {"TUNE_GLOBAL_CHECKPOINT_S": str(LOG_COPY_SECONDS if self.callbacks else 10**9)}
        with environment(TUNE_ENVIRONMENT | snapshots), _without_trial_tracebacks(), storage as storage_options:
            try:
                self._tuner(storage_options).fit()
            except Exception as error:  # Tune wraps what a scheduler raises
                cause: BaseException | None = error
                while cause and not isinstance(cause, InputError | StudyFailed):
                    cause = cause.__cause__ or cause.__context__
                raise cause or error from None

    def _tuner(self, storage_options: dict[str, Any]) -> tune.Tuner:
        names = self._names  # Tune pickles the two functions that read this, so they must not hold the sweep
        # `tune.with_parameters` would leave the name in the object store for as long as Ray runs.
        trainable = partial(cross_validate, broker_name=self.engine.broker_name)
        return tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([ON_THE_HEAD])),
            tune_config=tune.TuneConfig(
                search_alg=ProposalSearcher(self),
                scheduler=RaceScheduler(self),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: names[trial.trial_id],
                trial_dirname_creator=lambda trial: f"{names[trial.trial_id]}_{trial.trial_id}",
            ),
            run_config=tune.RunConfig(verbose=0, callbacks=[*self.callbacks, _Monitor(self)], **storage_options),
        )

    def _open(self, trial: Trial, fold: int) -> None:
        super()._open(trial, fold)
        self._require_reporter(trial)

    def _on_scores(self, trial: Trial, fold: int, scores: Scores) -> None:
        if reporter := self._reporters.get(trial.name):
            reporter.scored[fold] = scores
            self._send(reporter, fold_result(trial.configuration, reporter.scored, self.search.settings))
        else:  # all its folds so far were stored, and those need no Ray
            self.record(trial, fold, scores)

    def _end(self, trial: Trial) -> None:
        super()._end(trial)
        if self.callbacks:
            self._require_reporter(trial)
        if reporter := self._reporters.get(trial.name):
            self._send_failure(reporter)

    def _require_reporter(self, trial: Trial) -> None:
        if trial.name not in self._reporters:
            self._reporters[trial.name] = _Reporter(trial, dict(trial.configuration.scores))
            self._waiting.append(self._reporters[trial.name])

    def _send(self, reporter: _Reporter, result: dict[str, Any] | Exception) -> None:
        if reporter.tune_id:  # waiting for the broker keeps the results in order
            ray.get(self.engine.broker.add_result.remote(reporter.tune_id, result))

    def _send_failure(self, reporter: _Reporter) -> None:
        if reporter.trial.configuration.state == "failed":
            self._send(reporter, StudyFailed(reporter.trial.configuration.error))


class _SweepPart:
    """Tune pickles its searcher, scheduler and callbacks. These keep nothing: a study resumes from its records."""

    def __init__(self, sweep: TuneSweep) -> None:
        super().__init__()
        self.sweep = sweep

    def __getstate__(self) -> dict[str, Any]:
        return {}


class ProposalSearcher(_SweepPart, Searcher):
    """Suggests the configurations that the study's search has proposed."""

    def suggest(self, trial_id: str) -> Any:
        return self.sweep.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The search has already learned the outcome from the race."""

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save."""


class RaceScheduler(_SweepPart, FIFOScheduler):
    """Prunes a trial that is clearly behind the leader on the folds that it has reported."""

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        return self.STOP if self.sweep.should_stop(trial.trial_id, result) else self.CONTINUE


class _Monitor(_SweepPart, tune.Callback):
    """Polls the cluster between Tune's steps, and tells the sweep when a Tune trial ends."""

    polled_at = 0.0

    def on_step_begin(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() - self.polled_at > POLL_SECONDS:
            self.polled_at = time.monotonic()
            self.sweep.poll(seconds=0)

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.sweep.tune_trials.append(trial)

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.sweep.on_tune_trial_end(trial.trial_id, "it was stopped before its last fold")

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        trace = Path(trial.error_file).read_text() if trial.error_file else "Tune kept no cause"
        self.sweep.on_tune_trial_end(trial.trial_id, trace.strip().splitlines()[-1][:300])


@contextmanager
def _without_trial_tracebacks() -> Iterator[None]:
    """The study gives each failure's cause in one line, so Tune's traceback of the same would only alarm."""

    def is_news(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(("Trial task failed", "Trials did not complete"))

    loggers = [logging.getLogger(name) for name in ("ray.tune.execution.tune_controller", "ray.tune.tune")]
    for logger in loggers:
        logger.addFilter(is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)
