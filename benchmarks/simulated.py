"""The real search and planner on a simulated cluster, with stages that cost what the papers' do and a known truth."""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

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
    return {"regressor": regressor.work, "sequences": sum(own.work for own in regressor.inputs["sequences"])}


def pflop(stage: Stage) -> float:
    return PFLOP[stage.kind] * (stage.work / _usual_work()[stage.kind] if stage.kind in _usual_work() else 1)


class Truth:
    """Each setting has a best value at a random place, and a random weight. Scores have a fold noise of 1.

    Half of that noise belongs to the fold's generator, and so is the same for every configuration that shares it.
    """

    def __init__(self, settings: Settings, seed: int, spread: float = 1) -> None:
        random, self.space, self.seed = np.random.default_rng(seed), settings.search.space, seed
        self.best, self.weights = random.random(len(self.space)), random.exponential(size=len(self.space))
        self.hardness = 2 * random.standard_normal(settings.splits.folds)
        choices = [None if isinstance(own, Range) else np.linspace(0, 1, len(own)) for own in self.space.values()]
        sample = np.column_stack([random.random(4000) if own is None else random.choice(own, 4000) for own in choices])
        values = -np.square(sample - self.best) @ self.weights
        self.top, self.scale = values.max(), spread / values.std()

    def regret(self, params: Params) -> float:
        shares = [
            own.share_of(params[name]) if isinstance(own, Range) else own.index(params[name]) / (len(own) - 1)
            for name, own in self.space.items()
        ]
        return float((self.top + np.square(shares - self.best) @ self.weights) * self.scale)

    def score(self, params: Params, fold: int) -> float:
        if set(params) != set(self.space):  # the baseline
            return 0.0
        generator = {name: own for name, own in params.items() if name.startswith("diffusion.")}
        noises = (
            np.random.default_rng(int(digest([self.seed, own, fold]), 16)).normal() for own in (generator, params)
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


def simulate(settings: Settings, graph: Graph, score: Callable[[Params, int], float], gpus: int) -> Simulated:
    """Like Ray, it starts waiting stages in order as soon as they fit, and stops those that nobody wants any more."""
    store, nodes = MemoryStore(), [Node(8, 1)] * gpus
    run, provision = (
        Simulated(Search(settings, graph, [], store), store),
        Provision(settings.resources, settings.splits.folds, True),
    )
    planner = FoldPlanner(run.search, store.has, lambda stage: allocate(provision, stage, nodes).load(nodes))
    running: list[tuple[float, str, int, float]] = []  # when it ends, its place, its GPUs, its PFLOP in a unit of time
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
        running = [own for own in running if own[1] in ready]
        queue = {place: own for place, own in (queue | ready).items() if place in ready}
        for place, stage in queue.items():
            workers = allocate(provision, stage, nodes).workers
            if all(place != own[1] for own in running) and workers + sum(own[2] for own in running) <= gpus:
                speed = workers * EFFICIENCY ** math.log2(workers)
                running.append((run.time + pflop(stage) / speed, place, workers, speed))
        heapq.heapify(running)
        passed, run.time = running[0][0] - run.time, running[0][0]
        run.busy += passed * sum(own[2] for own in running)
        run.cost += passed * sum(own[3] for own in running)
        store.stored.add(place := heapq.heappop(running)[1])
        planner.finished([place])
