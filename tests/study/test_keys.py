"""Stored results stay valid when settings, metrics and defaults are added or changed."""

import json

import pytest
from pydantic import create_model

import study
from search_spaces import study_file
from search_spaces.defaults import later_settings
from search_spaces.registry import MODEL_SECTIONS
from search_spaces.study_file import load_settings
from study.runner.finalists import final_stages
from study.runner.plan import checked_graph
from study.stages.graph import FoldGraph
from study.workspace.stage import digest, walk
from tests.study.test_graph import graph_of, stages_of

PINNED = {
    "consistency": "ce295dae",
    "csgan": "560fedfb",
    "diffusion": "1a8aaaaa",
    "memorisation": "7d988aa2",
    "pack": "9964ed72",
    "predictions": "e711a03b",
    "regressor": "24098b84",
    "sequences": "a53dead0",
    "umap": "04198c12",
}
FIRST_DEFAULTS = {"regressor.loss": "mse"}
"""Those of the models' settings that release 0.2.0 did not have. Add to them, and never change one."""


def test_todays_keys():
    """A change here makes every user compute these stages again. If that is meant, say so in the changelog."""
    graph = graph_of({"evaluation.metrics": ["consistency", "memorisation", "umap"], "splits.folds": 2})
    stages = walk(stage for group in final_stages(graph.folds(graph.settings)[0]) for stage in group).values()
    kinds = {stage.kind for stage in stages}
    assert {kind: digest(sorted(stage.key for stage in stages if stage.kind == kind))[:8] for kind in kinds} == PINNED


def test_a_later_setting_keeps_its_first_default():
    found = {
        f"{section}.{name}": kind.model_fields[name].default
        for section, kind in MODEL_SECTIONS.items()
        for name in later_settings(kind)
    }
    assert found == FIRST_DEFAULTS


@pytest.mark.parametrize("section", ["csgan", "diffusion", "sampling", "regressor"])
def test_a_new_setting_enters_a_key_only_when_it_leaves_its_first_default(section):
    graph = graph_of()
    extended = create_model("Extended", __base__=MODEL_SECTIONS[section], new=(int, 1))

    def keys(**more):
        changed = extended(**getattr(graph.settings, section).model_dump(), **more)
        return walk(FoldGraph(graph, graph.settings.model_copy(update={section: changed}), 0).objective()).keys()

    assert keys() == stages_of(graph).keys() != keys(new=2)


@pytest.mark.parametrize(("objective", "chosen_by"), [("mae", "mae"), ("recall", "recall"), ("spearman", "qwk")])
def test_checkpoints_are_chosen_by_the_objective_unless_told(objective, chosen_by):
    def metrics_of(overrides):
        stages = stages_of(graph_of({"objective": objective} | overrides)).values()
        return {stage.reads["settings"]["checkpoint_metric"] for stage in stages if stage.kind == "regressor"}

    assert (metrics_of({}), metrics_of({"regressor.checkpoint_metric": "f1"})) == ({chosen_by}, {"f1"})


def test_only_the_solver_whose_steps_were_mended_has_a_new_version(tiny_weights):
    def versions(solver, pretrained):
        settings = load_settings(
            "smoke", {"search.space": {}, "sampling.solver": solver, "diffusion.pretrained": pretrained}
        )
        return {stage.reads.get("version") for stage in stages_of(checked_graph(settings, None, False)).values()}

    cases = [("dpm", tiny_weights / "sd"), ("ddpm", tiny_weights / "sd"), ("dpm", None)]
    assert [versions(*case) for case in cases] == [{None, 2}, {None}, {None}]


def test_a_new_grading_metric_is_computed_from_stored_predictions(smoke, tmp_path):
    plugin = tmp_path / "counting.py"
    plugin.write_text(
        "from study.plugins import MetricSpec, register\n"
        "register(MetricSpec(name='images', maximise=True, score=lambda grades, *_: len(grades)))"
    )
    overrides = {"name": "counted", "search.space": {}, "plugins": [str(plugin)]}
    result = study.run("smoke", smoke.workspace.root, overrides, quiet=True)
    sizes = [len(result.membership.parts[fold.validation].grades) for fold in result.membership.folds]
    assert result.searched[0].values("images") == sizes
    assert result.best().test["images"]["mean"] == len(result.membership.parts["test"].grades)
    assert result.status()["stages"]["regressor"]["computed"] == 0


@pytest.mark.slow
def test_a_study_keeps_the_defaults_that_it_began_with_and_follows_its_own_file(warm_ray, tmp_path, monkeypatch):
    small = {"extends": "smoke", "splits": {"folds": 1}, "search": {"space": {}}, "augmentation": {"source": "none"}}
    (file := tmp_path / "mine.yaml").write_text(json.dumps(small | {"seed": 4}))
    first = study.run(file, tmp_path, quiet=True)
    changed = study_file.PRESETS["smoke"].read_text().replace("steps: 20", "steps: 21\n  weight_decay: 0.5")
    (tmp_path / "smoke.yaml").write_text(changed)
    monkeypatch.setitem(study_file.PRESETS, "smoke", tmp_path / "smoke.yaml")
    again = study.run(file, tmp_path, quiet=True)
    assert (again.settings, again.folder.ledgers()[-1].kinds) == (first.settings, {})
    assert study.check(file, tmp_path, {"name": "new"})["planned"]["regressor"] == 1
    file.write_text(json.dumps(small))
    with pytest.raises(study.InputError, match="seed was 4 and is 0"):
        study.run(file, tmp_path)
