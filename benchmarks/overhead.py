"""What the platform itself costs: for a configuration whose stages are stored, and for the quick commands.

    python -m benchmarks.overhead

A thousand configurations would take hours to train, so all but two get placeholders: a low score, and a real curve.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import study
from benchmarks.bench import RESULTS, record
from benchmarks.simulated import MemoryStore, Truth, joint
from search_spaces.study_file import load_settings
from study.runner.plan import checked_graph
from study.search.proposals import Search
from study.workspace.files import write_json
from study.workspace.layout import Workspace

SPACE = {"regressor.listnet_weight": {"low": 1, "high": 1000, "step": 1}}
OVERRIDES = {"search.sampler": "grid", "search.space": SPACE, "diffusion.synthetic_ratio": 0}


def command(*words: object) -> float:
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("study"), *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - start


def fill(workspace: Workspace, scratch: Path) -> None:
    settings = load_settings("smoke", OVERRIDES)
    random = np.random.default_rng(0)
    graph = checked_graph(settings, None, download=False)
    store = workspace.store
    real = [store.open(stages[0]) for stages in graph.targets(settings.configured({"regressor.listnet_weight": 1}))]
    for weight in range(3, 1001):
        for model, (stage,) in zip(
            real, graph.targets(settings.configured({"regressor.listnet_weight": weight})), strict=True
        ):
            with store.writing(stage, scratch) as (out, facts):
                for name in ("curve.json", "predictions.npy"):
                    shutil.copy(model / name, out)
                write_json(
                    out / "scores.json", dict.fromkeys(store.scores([f"regressor/{model.name}"]), -random.random())
                )
                facts["seconds"] = 0


def proposals() -> dict[str, float]:
    """Measure the seconds that TPE takes for a proposal, which the grid above does not spend."""
    preset, graph = joint()
    settings = preset.model_copy(update={"search": preset.search.model_copy(update={"trials": 1000})})
    search = Search(settings, graph, [], MemoryStore())
    truth = Truth(settings, 0)
    spent = []
    while (start := time.perf_counter()) and (configuration := search.propose()):
        configuration.scores = {fold: {"qwk": truth.score(configuration.params, fold)} for fold in range(5)}
        configuration.state = "complete"
        search.tell(configuration)
        spent.append(time.perf_counter() - start)
    return {f"at the {end}th": statistics.median(spent[end - 25 : end]) for end in (100, 1000)}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        where = ("--workspace", temporary)
        study.run("smoke", temporary, OVERRIDES | {"search.trials": 2}, quiet=True)
        fill(Workspace(temporary), Path(temporary, "scratch"))
        sets = [word for name, value in OVERRIDES.items() for word in ("--set", f"{name}={value}")]
        whole = {
            n: command("run", "smoke", *where, *sets, "--set", f"name={n}", "--set", f"search.trials={n}")
            for n in (2, 100, 1000)
        }
        each = {"up to the 100th": (whole[100] - whole[2]) / 98, "up to the 1000th": (whole[1000] - whole[100]) / 900}
        quick = {"--help": ["--help"]} | {
            f"{name} of {n}": [name, n, *where] for name in ("status", "best") for n in (2, 1000)
        }
        commands = {name: statistics.median(command(*words) for _ in range(3)) for name, words in quick.items()}
    rows = {"stored_configuration_seconds": each, "tpe_proposal_seconds": proposals(), "command_seconds": commands}
    record(rows, RESULTS.with_name("platform.json"))


if __name__ == "__main__":
    main()
