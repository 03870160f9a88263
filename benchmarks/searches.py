"""Seeded simulations with a known truth: racing, the search at equal cost, and how busy a cluster is kept.

python -m benchmarks.searches [--studies 200]
"""

import argparse
import statistics

import numpy as np
import optuna

from benchmarks.bench import CORES, RESULTS, apart, record
from benchmarks.simulated import MemoryStore, Truth, joint, pflop, simulate
from study.search.fold_planner import UNRACED_FIRST
from study.search.optuna_view import OptunaView, params_of
from study.search.racing import Race
from study.workspace.stage import walk

CONFIGURATIONS, FOLDS = 40, 5


def racing(spread: float, studies: int) -> dict[str, float]:
    """True means with this spread, a fold noise of 1, and folds that differ in how hard they are."""
    random = np.random.default_rng(0)
    folds_run = 0
    regrets = []
    for _ in range(studies):
        truth = spread * random.standard_normal(CONFIGURATIONS)
        table = truth[:, None] + 2 * random.standard_normal(FOLDS) + random.standard_normal((CONFIGURATIONS, FOLDS))
        race = Race(FOLDS)
        complete = []
        for index, row in enumerate(table):
            merits = {}
            while len(merits) < FOLDS and not (index >= UNRACED_FIRST and race.is_behind(merits)):
                merits[len(merits)] = [row[len(merits)]]
            folds_run += len(merits)
            if len(merits) == FOLDS:
                race.add(merits)
                complete.append(index)
        means = table.mean(1)
        regrets.append(truth.max() - truth[[complete[means[complete].argmax()], means.argmax()]])
    raced, unraced = np.mean(regrets, axis=0)
    share = folds_run / (studies * CONFIGURATIONS * FOLDS)
    return {"share_of_folds": share, "regret": raced, "regret_unraced": unraced, "regret_ratio": raced / unraced}


def at_equal_cost(seeds: range) -> list[tuple[float, float, int]]:
    """Our regret on one GPU, and that of stock TPE, with the same reuse of stages, once it has spent as much."""
    preset, graph = joint()
    found = []
    for seed in seeds:
        settings = preset.model_copy(update={"seed": seed})
        truth = Truth(preset, seed)
        run = simulate(settings, graph, truth.score, gpus=1)
        winner = max(
            (trial for trial in run.search.searched if trial.state == "complete"), key=lambda trial: trial.value("qwk")
        )
        space = OptunaView(settings).distributions
        store = MemoryStore()
        spent = 0.0
        tpe = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        while spent < run.cost and len(tpe.trials) < 10 * CONFIGURATIONS:
            params = settings.canonical(params_of(trial := tpe.ask(space)))
            for stage in walk(
                [target for fold in graph.targets(settings.configured(params)) for target in fold], store.has
            ).values():
                store.stored.add(str(stage))
                spent += pflop(stage)
            tpe.tell(trial, statistics.fmean(truth.score(params, fold) for fold in range(FOLDS)))
        found.append((truth.regret(winner.params), truth.regret(params_of(tpe.best_trial)), len(tpe.trials)))
    return found


def utilisation(gpus: int, seeds: range) -> dict[str, float]:
    preset, graph = joint()
    runs = [simulate(preset.model_copy(update={"seed": s}), graph, Truth(preset, s).score, gpus) for s in seeds]
    means = {name: statistics.fmean(getattr(run, name) for run in runs) for name in ("busy", "cost", "time")}
    return means | {"least_busy": min(run.busy for run in runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    count = parser.parse_args().studies
    file = RESULTS.with_name("searches.json")
    record({"racing": {f"spread {spread}": racing(spread, 10 * count) for spread in (0.5, 1, 2)}}, file)
    shares = apart(at_equal_cost, *([range(first, count, CORES)] for first in range(CORES)), at_once=CORES)
    ours, theirs, trials = np.concatenate(shares).T
    row = {"regret": ours.mean(), "regret_of_stock_tpe": theirs.mean(), "trials_of_stock_tpe": trials.mean()}
    record({"equal_cost": row | {"standard_error_of_difference": np.std(ours - theirs, ddof=1) / count**0.5}}, file)
    rows = apart(utilisation, *([gpus, range(count // 20)] for gpus in (8, 16, 64)), at_once=CORES)
    record({"utilisation": dict(zip(("8 GPUs", "16 GPUs", "64 GPUs"), rows, strict=True))}, file)


if __name__ == "__main__":
    main()
