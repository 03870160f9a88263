"""Ray Tune runs a trial for each configuration with stages to compute. A trial holds no CPU or GPU while it waits."""

import itertools
import json
import tempfile
import time
from collections import Counter, deque
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from cluster.session import environment
from search_spaces.errors import InputError, StudyFailed
from study.execution.broker import ATTEMPTS, Outcome
from study.execution.engine import Engine
from study.search.baselines import require_baseline
from study.search.fold_planner import MOST_AT_ONCE, Entrant, FoldPlanner
from study.search.proposals import Search
from study.stages.scores import scores_of
from study.workspace.layout import Revision

# The records are the state, so Tune's own logs, checkpoints and pause at Ctrl-C would only cost time.
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": str(MOST_AT_ONCE),
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
ON_THE_HEAD = {"node:__internal_head__": 0.001}  # where no pre-emption ends a trial, and none keeps a GPU node up
GROWTH = 1.5
PULSE_SECONDS = 0.3


def trial(config: dict[str, Any]) -> None:
    broker = ray.get_actor(config["broker"])
    for index in itertools.count(config["heard"]):
        outcome: Any = ray.get(broker.outcome.remote(str(config["number"]), index))
        if outcome is None:
            return
        tune.report({"outcome": json.dumps(outcome)})


class Sweep(Searcher):
    """Opens the folds that the planner names, hands their configurations to Tune, and records what comes back."""

    def __init__(self, search: Search, engine: Engine, revision: Revision) -> None:
        super().__init__()
        self.search, self.engine, self.revision = search, engine, revision
        self.planner = FoldPlanner(search, engine.store.has, engine.load, self._enter)
        self.trials: dict[str, int] = {}
        self.without_trial = deque[int]()
        self.heard = Counter[int]()
        self.lost_trials = Counter[int]()
        """For each configuration, how many of its trials have failed since one last reported a fold."""
        self.nodes, self.polled_at = engine.nodes, 0.0

    def run(self) -> None:
        """Score the configurations that are unfinished, then those that the search proposes."""
        self._advance()
        if not self.planner.entrants:
            return
        with environment(TUNE_ENVIRONMENT), tempfile.TemporaryDirectory(prefix="ordinal-study-tune-") as storage:
            try:
                tune.Tuner(
                    tune.with_resources(trial, tune.PlacementGroupFactory([ON_THE_HEAD])),
                    tune_config=tune.TuneConfig(search_alg=self, num_samples=-1, reuse_actors=True),
                    run_config=tune.RunConfig(name="sweep", storage_path=storage, verbose=0, callbacks=[_Errors(self)]),
                ).fit()
            except Exception as error:  # Tune wraps what a searcher raises
                cause: BaseException | None = error
                while cause and not isinstance(cause, InputError | StudyFailed):
                    cause = cause.__cause__ or cause.__context__
                raise cause or error from None

    def suggest(self, trial_id: str) -> Any:
        """Tune asks many times a second, which also gives the sweep its pulse."""
        if time.monotonic() - self.polled_at > PULSE_SECONDS:
            self.planner.finished(finished := self.engine.poll())
            self.polled_at = time.monotonic()
            if finished or self.nodes != self.engine.nodes:
                self._advance()
        while self.without_trial:
            if (number := self.without_trial.popleft()) in self.planner.entrants:
                self.trials[trial_id] = number
                return {"broker": self.engine.name, "number": number, "heard": self.heard[number]}
        return None if self.planner.entrants else Searcher.FINISHED

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        number, outcome = self.trials[trial_id], Outcome(*json.loads(result["outcome"]))
        self.heard[number] += 1
        self.lost_trials[number] = 0
        if entrant := self.planner.entrants.get(number):
            self.planner.finished(self.engine.poll())
            self._record(entrant, outcome)
            self.revision.save(entrant.own)
            if outcome.error == "InputError":
                raise InputError(outcome.message)
            self._advance()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        # If its process was lost, its stages have gone on, and another trial takes over.
        self.without_trial.append(self.trials.pop(trial_id))

    def on_trial_error(self, number: int, cause: str) -> None:
        """Fail the configuration once too many of its trials have failed in a row. The next run tries it again."""
        self.lost_trials[number] += 1
        if self.lost_trials[number] >= ATTEMPTS and (entrant := self.planner.entrants.get(number)):
            self.planner.failed(entrant, f"its Tune trial failed {ATTEMPTS} times in a row: {cause}", retry=True)
            self.engine.dismiss(str(number))
            self.revision.save(entrant.own)
            self._advance()

    def _enter(self, entrant: Entrant) -> None:
        self.engine.usage.claim(str(entrant.own.number), itertools.chain(*entrant.targets))
        entrant.own.targets = [list(map(str, stages)) for stages in entrant.targets]
        self.revision.save(entrant.own)
        self._mind_the_time()

    def _mind_the_time(self) -> None:
        if (hours := self.search.settings.search.hours) and self.search.searched:
            self.search.is_over |= self.engine.usage.hours >= hours

    def _require_baseline(self) -> None:
        require_baseline(self.search, (entrant.own for entrant in self.planner.entrants.values()))

    def _advance(self) -> None:
        self._require_baseline()
        self._mind_the_time()
        self.nodes = self.engine.nodes
        for entrant, fold in self.planner.advance(GROWTH if self.engine.is_elastic else 1):
            self._require_baseline()
            number = entrant.own.number
            if entrant.missing[fold]:
                self.engine.open(str(number), fold, entrant.targets[fold])
                if number not in (*self.trials.values(), *self.without_trial):
                    self.without_trial.append(number)
            else:
                self._record(entrant, Outcome(fold))
                if entrant.own.state != "running":
                    self.revision.save(entrant.own)

    def _record(self, entrant: Entrant, outcome: Outcome) -> None:
        requester, stages = str(entrant.own.number), entrant.targets[outcome.group]
        if outcome.error:
            # Divergence would happen again. Anything else, such as too little memory or a full disk, may not.
            cause = f"fold {outcome.group}: {outcome.error}: {outcome.message}"
            self.planner.failed(entrant, cause, retry=outcome.error != "FloatingPointError")
        else:
            self.engine.usage.used(requester, stages)
            self.planner.scored(entrant, outcome.group, scores_of(self.engine.store, stages))
        if entrant.own.state != "running":
            self.engine.dismiss(requester)

    # Tune stores its searcher in both these ways, but a study resumes from its records.
    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Errors(tune.Callback):
    """Tells the sweep why a trial failed, which Tune does not tell a searcher."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        trace = Path(trial.error_file).read_text() if trial.error_file else "Tune kept no cause"
        self.sweep.on_trial_error(trial.config["number"], trace.strip().splitlines()[-1][:300])
