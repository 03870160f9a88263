"""A raced study on a private Ray with one logical GPU, which prunes a configuration with two trainings under way.

As a program it takes a workspace from `prepare`, and prints as JSON what Ray held before the prune and at the end.
"""

import _thread
import json
import os
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import ray

import study
from cluster.session import ray_session
from search_spaces.study_file import load_settings
from study.runner.plan import make_plan
from tests.processes import until

ENDLESS = 10**7
FOUR_SHORT = {
    "splits.folds": 3,
    "augmentation.source": "csgan",
    "augmentation.epsilon": 1,
    "evaluation.metrics": [],
    "regressor.steps": 4,
    "search.sampler": "grid",
    "search.trials": 5,
    "search.space": {"csgan.steps": [1, 2, 3, 4]},
    "resources.gpus": 0,
}
AND_AN_ENDLESS_ONE = FOUR_SHORT | {
    "search.space": {"csgan.steps": [1, 2, 3, 4, ENDLESS]},
    "resources.logical_gpus": True,
    "resources.stages": {"csgan": {"gpus": 0.5}, "regressor": {"cpus": 3}, "predictions": {"gpus": 1}},
}


def prepare(workspace):
    """Leave a study whose fifth configuration has its first fold's generator, and is sure to be behind after it."""
    result = study.run("smoke", workspace, FOUR_SHORT, quiet=True)
    for configuration in result.searched:
        for scores in configuration.scores.values():
            scores["qwk"] = 1.0 if configuration.number in result.conclusion.winner.numbers else 0.99
        result.revision.save(configuration)
    settings, store = load_settings("smoke", AND_AN_ENDLESS_ONE), result.workspace.store
    graph = make_plan(settings, result.workspace, download=False).graph
    short, endless = (graph.folds(settings.configured({"csgan.steps": steps}))[0].generator() for steps in (1, ENDLESS))
    with store.writing(endless, result.folder.scratch) as (out, facts):
        shutil.copytree(store.open(short), out, ignore=shutil.ignore_patterns("stage.json"), dirs_exist_ok=True)
        facts["seconds"] = 0
    # Computing this again takes the whole GPU, so the study can end only if the cancelled trainings gave it back.
    store.remove(result.conclusion.baseline.predictions[0])


def groups_with_gpus():
    """The states of the placement groups that have asked for both a core and a GPU, as a training does."""
    tables = ray.util.placement_group_table().values()
    return sorted(table["state"] for table in tables if {"CPU", "GPU"} <= set(table["bundles"][0]))


def train_processes():
    titles = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            titles += process.cmdline()[:1]
    of_train = ("Train", "PlacementGroupCleaner", "SynchronizationActor", "DatasetManager", "compute_on_workers")
    return [title for title in titles if title.startswith("ray::") and any(name in title for name in of_train)]


def steer(result, cores, half_a_gpu):
    """Hold back the first fold's regressor until one later training runs and another waits. Returns their states."""

    def is_training():
        running = result.folder.ledgers()[-1].running.values()
        return any(stage.kind == "csgan" and stage.has_started for stage in running)

    def is_pruned():
        return any(configuration.state == "pruned" for configuration in result.revision.configurations())

    try:
        until(lambda: len(groups_with_gpus()) == 2 and is_training())
        before = {"groups": groups_with_gpus(), "processes": train_processes()}
        ray.util.remove_placement_group(cores)
        until(is_pruned)
        until(lambda: groups_with_gpus() == ["REMOVED"] * 2, 60)
    except Exception:
        traceback.print_exc()
        print("The trainings' placement groups:", groups_with_gpus(), file=sys.stderr)
        _thread.interrupt_main()  # or the study would wait for ever
        raise
    # Only now, so that the waiting training was cancelled while it waited.
    ray.util.remove_placement_group(half_a_gpu)
    return before


def main(workspace):
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": 5, "GPU": 1})
    with ray_session(None), ThreadPoolExecutor(1) as pool:
        others = [ray.util.placement_group([bundle]) for bundle in ({"CPU": 3}, {"GPU": 0.5})]
        ray.get([group.ready() for group in others])
        steering = pool.submit(steer, study.load("smoke", workspace), *others)
        result = study.run("smoke", workspace, AND_AN_ENDLESS_ONE, quiet=True)
        with suppress(AssertionError):
            until(lambda: ray.available_resources() == ray.cluster_resources() and not train_processes(), 60)
        free = ray.available_resources()
        after = {
            "groups": groups_with_gpus(),
            "processes": train_processes(),
            "held": [name for name, amount in ray.cluster_resources().items() if free.get(name) != amount],
        }
        states = [configuration.state for configuration in result.searched]
        print(json.dumps({"before": steering.result(), "after": after, "states": states}))


if __name__ == "__main__":
    main(sys.argv[1])
