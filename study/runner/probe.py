"""A few real steps of each kind of stage, to learn its memory and its pace before a study is run."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from search_spaces.components import GeneratorSpec
from search_spaces.settings import Settings
from study.data.cohort import Row
from study.execution.executors import engine_class
from study.execution.usage import Usage
from study.runner.driver import pack_images
from study.runner.finalists import final_stages
from study.runner.plan import Plan
from study.stages.graph import FoldGraph, Graph
from study.workspace import files
from study.workspace.layout import Workspace
from study.workspace.node_cache import NodeCache
from study.workspace.stage import Stage, walk
from study.workspace.store import Store

STEPS = 9
IMAGES_PER_GRADE = 8


def probe(plan: Plan, say: Callable[[str], None]) -> dict[str, Any]:
    """Measure each kind of stage with the study's own executor, in a workspace that is removed afterwards."""
    new_engine = engine_class(plan.settings.resources)
    planned = defaultdict(list)
    for stage in plan.work:
        planned[_label(stage)].append(stage)
    parts = {name: _few(rows) for name, rows in plan.graph.division.parts.items()}
    graph = Graph(plan.settings, plan.graph.cohort, replace(plan.graph.division, parts=parts), plan.graph.revisions)
    chosen: dict[str, Stage] = {}
    for configuration in plan.foreseen:
        fold = FoldGraph(graph, _shortened(plan.settings.configured(configuration.params)), 0)
        for stage in walk(itertools.chain(*final_stages(fold))).values():
            if stage.kind != "pack" and _label(stage) in planned:
                chosen.setdefault(_label(stage), stage)
    plan.workspace.create()
    workspace = Workspace(plan.workspace.root / f"probe-{uuid.uuid4().hex}")
    try:
        folder = workspace.study("probe")
        store = Store(workspace.store.root, NodeCache(folder.cache_name(), plan.settings.resources.cache))
        pack_images(graph, store, folder)
        usage = Usage(workspace, store, folder, folder.revision(0))
        expected = list(walk(chosen.values()).values())
        with new_engine(plan.settings, store, folder, usage, expected, graph.revisions, say) as engine:
            engine.ask("probe", [[stage] for stage in chosen.values()])()
        rows = {label: _projected(stage, store.facts(stage), planned[label]) for label, stage in sorted(chosen.items())}
    finally:
        files.remove(workspace.root)
    return {"stages": rows} | {name: sum(row[name] for row in rows.values()) for name in ("gpu_hours", "cpu_hours")}


def _label(stage: Stage) -> str:
    """Stages with one label do the same work at the same pace."""
    if stage.kind == "sequences":
        return f"sequences ({stage.inputs['generator'][0].kind})"
    return f"features ({stage.reads['family']})" if stage.kind == "features" else stage.kind


def _few(rows: Sequence[Row]) -> list[Row]:
    grades = sorted({row.grade for row in rows})
    return [row for grade in grades for row in [row for row in rows if row.grade == grade][:IMAGES_PER_GRADE]]


def _shortened(settings: Settings) -> Settings:
    """Return settings with a few steps. Every size that decides memory stays."""
    count = max(4, settings.sampling.batch_size)
    trained = (*settings.specs(GeneratorSpec), "regressor")
    steps = {f"{kind}.steps": STEPS for kind in trained} | {"regressor.evaluations": 1}
    short = settings.configured(steps | {"augmentation.sequences": count, "diffusion.synthetic_per_grade": count})
    judges = tuple(judge | {"steps": STEPS, "evaluations": 1} for judge in short.evaluation.judges)
    evaluation = short.evaluation.model_copy(update={"sequences": count, "step": 1.0, "judges": judges})
    return short.model_copy(update={"evaluation": evaluation})


def _projected(stage: Stage, facts: dict[str, Any], planned: Sequence[Stage]) -> dict[str, Any]:
    """The steady part grows with the planned work. The rest, such as loading weights, comes once a stage."""
    steady = min(facts.get("steady_seconds", facts["seconds"]), facts["seconds"]) if stage.work else 0
    planned_work = sum(planned_stage.work for planned_stage in planned)
    seconds = (facts["seconds"] - steady) * len(planned) + steady * planned_work / (stage.work or 1)
    hours = seconds * facts.get("workers", 1) / 3600
    is_on_gpu = facts.get("device", "cpu") != "cpu"
    return {
        "count": len(planned),
        "device": facts.get("device", "cpu"),
        "precision": facts.get("precision"),
        "peak_bytes": facts.get("peak_bytes"),
        "gpu_hours": hours * facts["gpus"] if is_on_gpu else 0,
        "cpu_hours": hours * facts["threads"],
    }
