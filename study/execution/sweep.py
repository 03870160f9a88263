"""The sweep, as every executor runs it: open the folds that the planner names, and record what comes back."""

import itertools

from search_spaces.errors import InputError
from study.execution.engine import WAIT_SECONDS, Engine
from study.execution.news import Outcome
from study.search.baselines import require_baseline
from study.search.fold_planner import FoldPlanner, Trial
from study.search.proposals import Search
from study.stages.scores import scores_of
from study.workspace.layout import Revision
from study.workspace.records import Scores


class Sweep:
    """Scores the configurations that are unfinished, and then those that the search proposes."""

    def __init__(self, search: Search, engine: Engine, revision: Revision) -> None:
        self.search = search
        self.engine = engine
        self.revision = revision
        self.planner = FoldPlanner(search, engine.store.has, engine.load, self._admit)

    def run(self) -> None:
        """Return when every configuration has ended. Raises StudyFailed as soon as no baseline can complete."""
        self.advance()
        self._run_trials()

    def advance(self) -> None:
        """Open the folds that are due. One whose stages are all stored is scored at once."""
        self._require_baseline()
        self._check_time_budget()
        for trial, fold in self.planner.advance(self.engine.supply):
            self._require_baseline()
            if trial.missing[fold]:
                self._open(trial, fold)
            else:
                self._on_scores(trial, fold, self._scores(trial, fold))

    def poll(self, seconds: float = WAIT_SECONDS) -> None:
        """Take the engine's news, and open whatever it makes room for."""
        nodes = self.engine.nodes
        news = self.engine.poll(seconds)
        self.planner.finished(news.finished)
        for outcome in news.outcomes:
            if trial := self.planner.trials.get(int(outcome.requester)):
                self._on_outcome(trial, outcome)
        # Without machines to keep supplied, the next proposal waits for the score that a finished stage brings.
        may_have_room = bool(news.finished) and self.engine.supply > 0
        if news.outcomes or may_have_room or nodes != self.engine.nodes:
            self.advance()

    def record(self, trial: Trial, fold: int, scores: Scores) -> None:
        """Enter a fold's scores in the race, which may complete or prune the trial."""
        self.engine.usage.used(trial.name, trial.targets[fold])
        self.planner.scored(trial, fold, scores)
        if trial.configuration.state != "running":
            self._end(trial)

    def fail(self, trial: Trial, cause: str, retry: bool) -> None:
        """End the trial as failed. With `retry`, the study's next run tries it again."""
        self.planner.failed(trial, cause, retry)
        self._end(trial)

    def _run_trials(self) -> None:
        while self.planner.trials:
            self.poll()

    def _open(self, trial: Trial, fold: int) -> None:
        self.engine.open(trial.name, fold, trial.targets[fold])

    def _on_scores(self, trial: Trial, fold: int, scores: Scores) -> None:
        self.record(trial, fold, scores)

    def _on_outcome(self, trial: Trial, outcome: Outcome) -> None:
        if not outcome.error:
            self._on_scores(trial, outcome.group, self._scores(trial, outcome.group))
            self._save_progress(trial, outcome.group)
            return
        # Divergence would happen again. Anything else, such as too little memory or a full disk, may not.
        cause = f"fold {outcome.group}: {outcome.error}: {outcome.message}"
        self.fail(trial, cause, retry=outcome.error != "FloatingPointError")
        if outcome.error == "InputError":
            raise InputError(outcome.message)

    def _save_progress(self, trial: Trial, fold: int) -> None:
        """Save a running trial once this fold is recorded. One that has ended is saved already."""
        if trial.is_running and fold in trial.configuration.scores:
            self.revision.save(trial.configuration)

    def _end(self, trial: Trial) -> None:
        self.engine.dismiss(trial.name)
        self.revision.save(trial.configuration)

    def _scores(self, trial: Trial, fold: int) -> Scores:
        return scores_of(self.engine.store, trial.targets[fold])

    def _admit(self, trial: Trial) -> None:
        self.engine.usage.claim(trial.name, itertools.chain(*trial.targets))
        trial.configuration.targets = [list(map(str, stages)) for stages in trial.targets]
        self.revision.save(trial.configuration)
        self._check_time_budget()

    def _check_time_budget(self) -> None:
        if (hours := self.search.settings.search.hours) and self.search.searched:
            self.search.is_over |= self.engine.usage.hours >= hours

    def _require_baseline(self) -> None:
        require_baseline(self.search, (trial.configuration for trial in self.planner.trials.values()))
