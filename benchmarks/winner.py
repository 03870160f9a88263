"""Our winner beside what stock TPE finds in 40 unraced trials, with real trainings.

    python -m benchmarks.winner [--workspace FOLDER]

Both draw on one store, so the workspace that `benchmarks.studies` left saves most of the time.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import optuna

import study
from benchmarks.bench import RESULTS, record
from benchmarks.studies import STUDY
from search_spaces.study_file import load_study
from study.runner.driver import driving
from study.runner.progress import Display
from study.search.optuna_view import OptunaView, params_of
from study.workspace.layout import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path)
    settings, defaults = load_study(STUDY, {"name": "stock TPE"})
    with tempfile.TemporaryDirectory() as temporary:
        workspace = parser.parse_args().workspace or temporary
        ours = study.run(STUDY, workspace).best().validation["qwk"]["folds"]
        space = OptunaView(settings).distributions
        table = []
        tpe = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=settings.seed))
        with driving(settings, defaults, Workspace(workspace), Display(quiet=True)) as run:
            for number in range(settings.search.most_trials):
                targets = run.plan.graph.targets(settings.configured(params_of(trial := tpe.ask(space))))
                table.append([scores["qwk"] for scores in run.engine.ask(f"trial {number}", targets)()])
                tpe.tell(trial, float(np.mean(table[-1])))
    theirs = table[tpe.best_trial.number]
    found = {
        "ours": np.mean(ours),
        "stock_tpe": np.mean(theirs),
        "stock_tpe_deviation_over_folds": np.std(theirs, ddof=1),
    }
    record(
        {
            "winner": found
            | {"standard_error_of_difference": np.std(np.subtract(ours, theirs), ddof=1) / len(ours) ** 0.5}
        },
        RESULTS.with_name("quality.json"),
    )


if __name__ == "__main__":
    main()
