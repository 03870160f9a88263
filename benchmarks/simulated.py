"""The real search and planner on a simulated cluster, with stages that cost what the papers' do and a known truth."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from cluster.resources import Node, Provision
from search_spaces.settings import Settings
from search_spaces.space import Params, Range
from search_spaces.study_file import load_settings
from study.execution.engine import allocate
from study.runner.plan import checked_graph
from study.search.fold_planner import FoldPlanner
from study.search.proposals import Search
from study.stages.graph import FoldGraph, Graph
from study.workspace.stage import Stage, digest

PFLOP = {"csgan": 2400, "diffusion": 550, "sequences": 28, "regressor": 4, "latents": 1}
EFFICIENCY = 0.9
"""Assumed, for each doubling of a training's workers."""


@cache
def joint() -> tuple[Settings, Graph]:
    settings = load_settings("joint", {"data.path": "phantom", "data.phantom_patients": 60})
    return settings, checked_graph(settings, None, download=False)


@cache
def _usual_work() -> dict[str, float]:
    settings, graph = joint()
    regressor = FoldGraph(graph, settings, 0).regressor()
    return {"regressor": regressor.work, "sequences": sum(stage.work for stage in regressor.inputs["sequences"])}


def pflop(stage: Stage) -> float:
    return PFLOP[stage.kind] * (stage.work / _usual_work()[stage.kind] if stage.kind in _usual_work() else 1)


class Truth:
    """Each setting has a best value at a random place, and a random weight. Scores have a fold noise of 1.

    Half of that noise belongs to the fold's generator, and so is the same for every configuration that shares it.
    """

    def __init__(self, settings: Settings, seed: int, spread: float = 1) -> None:
        random = np.random.default_rng(seed)
        self.space = settings.search.space
        self.seed = seed
        self.best = random.random(len(self.space))
        self.weights = random.exponential(size=len(self.space))
        self.hardness = 2 * random.standard_normal(settings.splits.folds)
        choices = [
            None if isinstance(dimension, Range) else np.linspace(0, 1, len(dimension))
            for dimension in self.space.values()
        ]
        sample = np.column_stack(
            [random.random(4000) if shares is None else random.choice(shares, 4000) for shares in choices]
        )
        values = -np.square(sample - self.best) @ self.weights
        self.top = values.max()
        self.scale = spread / values.std()

    def regret(self, params: Params) -> float:
        shares = [
            dimension.share_of(params[name])
            if isinstance(dimension, Range)
            else dimension.index(params[name]) / (len(dimension) - 1)
            for name, dimension in self.space.items()
        ]
        return float((self.top + np.square(shares - self.best) @ self.weights) * self.scale)

    def score(self, params: Params, fold: int) -> float:
        if set(params) != set(self.space):  # the baseline
            return 0.0
        generator = {name: value for name, value in params.items() if name.startswith("diffusion.")}
        noises = (
            np.random.default_rng(int(digest([self.seed, shared, fold]), 16)).normal() for shared in (generator, params)
        )
        return self.hardness[fold] - self.regret(params) + sum(noises) / math.sqrt(2)


@dataclass
class MemoryStore:
    stored: set[str] = field(default_factory=set)

    def has(self, stage: Stage) -> bool:
        return stage.kind == "pack" or str(stage) in self.stored

    def stage_ids(self, kind: str) -> Iterable[str]:
        return ()


@dataclass
class Simulated:
    search: Search
    store: MemoryStore
    cost: float = 0
    """PFLOP, those of cancelled stages included."""
    busy: float = 0
    """The share of the GPUs' time in which they are held by a stage."""
    time: float = 0
    """In the time that one GPU takes for a PFLOP."""


class Computing(NamedTuple):
    """A stage that holds GPUs."""

    ends_at: float
    stage_id: str
    gpus: int
    speed: float
    """The PFLOP that it does in a unit of time."""


def simulate(settings: Settings, graph: Graph, score: Callable[[Params, int], float], gpus: int) -> Simulated:
    """Like Ray, it starts waiting stages in order as soon as they fit, and stops those that nobody wants any more."""
    store = MemoryStore()
    nodes = [Node(8, 1)] * gpus
    run = Simulated(Search(settings, graph, [], store), store)
    provision = Provision(settings.resources, settings.splits.folds, True)
    planner = FoldPlanner(run.search, store.has, lambda stage: allocate(provision, stage, nodes).load(nodes))
    running: list[Computing] = []
    queue: dict[str, Stage] = {}
    while True:
        for _ in planner.advance():
            pass
        open_folds = [(trial, fold) for trial in planner.trials.values() for fold in trial.missing]
        if done := [(trial, fold) for trial, fold in open_folds if not trial.missing[fold]]:
            trial, fold = done[0]
            planner.scored(trial, fold, dict.fromkeys(settings.objectives, score(trial.configuration.params, fold)))
            continue
        if not planner.trials:
            run.busy /= gpus * run.time
            return run
        ready = {str(stage): stage for stage in planner.ready()}
        running = [task for task in running if task.stage_id in ready]
        queue = {stage_id: stage for stage_id, stage in (queue | ready).items() if stage_id in ready}
        for stage_id, stage in queue.items():
            workers = allocate(provision, stage, nodes).workers
            has_room = workers + sum(task.gpus for task in running) <= gpus
            if has_room and all(stage_id != task.stage_id for task in running):
                speed = workers * EFFICIENCY ** math.log2(workers)
                running.append(Computing(run.time + pflop(stage) / speed, stage_id, workers, speed))
        first = min(running)
        passed = first.ends_at - run.time
        run.time = first.ends_at
        run.busy += passed * sum(task.gpus for task in running)
        run.cost += passed * sum(task.speed for task in running)
        running.remove(first)
        store.stored.add(first.stage_id)
        planner.finished([first.stage_id])
