"""What a running study shows: a live bar on a terminal, and plain lines in a log."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from study.formatting import describe, describe_work, duration
from study.runner.plan import Plan
from study.workspace.records import Configuration, Ledger
from study.workspace.stage import Stage

LOG_SECONDS = 60


def seconds_left(planned: Mapping[str, float], ledger: Ledger) -> float | None:
    """Estimate the time left from each kind's planned work, at that kind's pace or else at the overall one.

    It assumes that as many stages run at once as now, and that no trial is pruned.
    """
    work = Counter[str]()
    seconds = Counter[str]()
    for kind, tally in ledger.kinds.items():
        work.update({kind: tally.work})
        seconds.update({kind: tally.seconds if tally.work else 0})
    for running in ledger.running.values():
        work.update({running.kind: running.work * running.share})
        seconds.update({running.kind: running.seconds})
    if not seconds.total() or not work.total():
        return None
    overall = seconds.total() / work.total()
    pace = {kind: seconds[kind] / work[kind] if seconds[kind] and work[kind] else overall for kind in planned}
    slots = max(1, sum(running.has_started for running in ledger.running.values()))
    return sum(max(0, amount - work[kind]) * pace[kind] for kind, amount in planned.items()) / slots


class Display:
    """Writes a run's progress to standard error."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task("starting", total=1)
        self.started = self.logged_at = time.monotonic()

    def say(self, text: str) -> None:
        self.console.print(text)

    def introduce(self, plan: Plan) -> None:
        cohort = plan.graph.cohort
        self.objective = plan.settings.objective
        patients = len({row.patient for row in cohort.rows})
        self.say(f"Study {plan.settings.name}: {len(cohort.rows):,} images of {patients:,} patients.")
        for note in cohort.notes:
            self.say(note)
        self.planned = Counter[str]()
        self.total = len(plan.foreseen)
        ended = [configuration for configuration in plan.configurations if configuration.state != "running"]
        self.told = {configuration.number for configuration in ended if not configuration.retry}

    def expect(self, stages: Sequence[Stage]) -> None:
        self.say(describe_work(Counter(sorted(stage.kind for stage in stages))))
        for stage in stages:
            self.planned.update({stage.kind: stage.work})

    @contextmanager
    def live(self) -> Iterator[None]:
        with self.bar:
            yield

    def update(self, configurations: Sequence[Configuration], ledger: Ledger) -> None:
        for configuration in list(configurations):
            if configuration.state != "running" and configuration.number not in self.told:
                self.told.add(configuration.number)
                label = f"#{configuration.number} {configuration.arm or configuration.role}"
                self.say(f"{label}: {self._outcome(configuration)}  {describe(configuration.params)}")
        left = seconds_left(self.planned, ledger)
        elapsed = time.monotonic() - self.started
        active = [f"{stage.kind} {stage.share:.0%}" for stage in ledger.running.values() if stage.share]
        parts = [f"{len(self.told)} of {max(self.total, len(configurations))} configurations", ", ".join(active[:3])]
        if ledger.running and not any(stage.has_started for stage in ledger.running.values()):
            parts.append("waiting for the cluster to have room")
        elif left is None:
            parts.append("estimating time left")
        else:  # the last stages only measure, and have no work to estimate from
            parts.append(f"up to about {duration(left)} left" if left >= 1 else "finishing")
        line = "; ".join(filter(None, parts))
        self.bar.update(self.task, description=line, completed=0 if left is None else elapsed / (elapsed + left))
        if self.bar.disable and time.monotonic() - self.logged_at >= LOG_SECONDS:
            self.logged_at = time.monotonic()
            self.say(f"[{duration(elapsed)}] {line}")

    def _outcome(self, configuration: Configuration) -> str:
        if configuration.state == "complete":
            return f"{self.objective} {configuration.value(self.objective):.3f}"
        if configuration.error:
            return f"failed in {configuration.error}"
        return f"pruned after fold {len(configuration.scores)}"
