"""Ray Tune runs one trial per configuration. A trial only asks for stages, and holds no CPU or GPU while it waits."""

import itertools
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from cluster.session import environment
from search_spaces.errors import InputError
from study.engine import Engine, cause_of
from study.records import Configuration
from study.search import Search
from study.workspace import Revision

# The records are the state, so Tune's own logs, checkpoints and pause at Ctrl-C would only cost time.
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def trial(config: dict[str, Any]) -> None:
    broker = ray.get_actor(config["broker"])
    waiting: dict[Any, int] = {broker.scores.remote(config["asker"], fold): fold for fold in range(config["folds"])}
    while waiting:
        (ready,), _ = ray.wait(list(waiting))
        fold = waiting.pop(ready)
        try:
            outcome = {"fold": fold, "scores": ray.get(ready)}
        except ray.exceptions.RayError as error:
            cause = cause_of(error)
            outcome = {"fold": fold, "error": type(cause).__name__, "message": str(cause)}
            for other in waiting:
                ray.cancel(other, recursive=False)  # other trials may want the same stages
            waiting = {}
        tune.report({"outcome": json.dumps(outcome)})


class Proposer(Searcher):
    """Hands the search's configurations to Tune, and writes what comes back into their records."""

    def __init__(self, search: Search, queue: Iterator[Configuration], engine: Engine, revision: Revision) -> None:
        super().__init__()
        self.search, self.queue, self.engine, self.revision = search, queue, engine, revision
        self.trials: dict[str, Configuration] = {}
        self.refusal: InputError | None = None

    def suggest(self, trial_id: str) -> Any:
        own = None if self.refusal else next(self.queue, None)
        if own is None:
            return Searcher.FINISHED
        self.trials[trial_id] = own
        self.revision.save(own)
        targets = self.search.graph.targets(self.search.settings.configured(own.params))
        ray.get(self.engine.broker.expect.remote(str(own.number), targets))
        return {"broker": self.engine.name, "asker": str(own.number), "folds": len(targets)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        own, outcome, objective = self.trials[trial_id], json.loads(result["outcome"]), self.search.settings.objective
        if own.state != "running":
            return
        if "error" in outcome:
            # Divergence would happen again. Anything else, such as a lost node or a full disk, may not.
            cause = f"fold {outcome['fold']}: {outcome['error']}: {outcome['message']}"
            own.fail(cause, retry=outcome["error"] != "FloatingPointError")
            if outcome["error"] == "InputError":
                self.refusal = InputError(outcome["message"])
        elif not math.isfinite(outcome["scores"][objective]):
            own.fail(f"fold {outcome['fold']}: {objective} is not finite", retry=False)
        else:
            own.scores = own.scores | {
                outcome["fold"]: {n: v for n, v in outcome["scores"].items() if math.isfinite(v)}
            }
            if len(own.scores) == len(self.search.graph.division.folds):
                own.state = "complete"
        self.revision.save(own)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        own = self.trials.pop(trial_id)
        if own.state == "running":
            own.fail("a trial whose process was lost", retry=True)
            self.revision.save(own)

    # Tune stores its searcher in both these ways, but a study resumes from its records.
    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def sweep(search: Search, engine: Engine, revision: Revision) -> None:
    """Score the configurations that are unfinished, then those that the search proposes."""
    queue = itertools.chain([own for own in search.configurations if own.state == "running"], search.proposals())
    if (first := next(queue, None)) is None:
        return
    slots, folds = engine.start().slots, len(search.graph.division.folds)
    proposer = Proposer(search, itertools.chain([first], queue), engine, revision)
    # Enough trials to fill the cluster, and one more for when they all wait on the same stage. More than that would
    # be proposed without the scores of those before them.
    at_once = math.ceil(slots / folds) + 1
    with (
        environment(TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}),
        tempfile.TemporaryDirectory(dir=engine.folder.path, prefix=".tune-") as storage,
    ):
        tune.Tuner(
            tune.with_resources(trial, {"memory": 2**27}),  # Tune refuses a trial that asks for nothing
            tune_config=tune.TuneConfig(
                search_alg=proposer, num_samples=-1, max_concurrent_trials=at_once, reuse_actors=True
            ),
            run_config=tune.RunConfig(name="sweep", storage_path=storage, verbose=0),
        ).fit()
    if proposer.refusal:
        raise proposer.refusal
