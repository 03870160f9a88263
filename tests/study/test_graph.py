"""What enters a key, and so what each model can have learned from."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from search_spaces.errors import InputError
from search_spaces.space import sweepable
from search_spaces.study_file import load_settings
from study.runner.finalists import final_stages
from study.runner.plan import checked_graph
from study.workspace.records import StudyRecord
from study.workspace.stage import walk
from tests.cohorts import from_folder, write_cohort

MODELS = {"csgan", "diffusion", "sequences", "regressor"}


def graph_of(overrides=(), assignment=None):
    record = assignment and StudyRecord.model_construct(assignment=assignment, preprocessing={})
    return checked_graph(load_settings("smoke", {"search.space": {}} | dict(overrides)), record, download=False)


def stages_of(graph, params=(), fold=0):
    return walk(graph.targets(graph.settings.configured(dict(params)))[fold])


def new_kinds(before, after):
    return {stage.kind for key, stage in after.items() if key not in before}


def patients_behind(graph, stages):
    packs = [graph.packed[key][1] for key, stage in walk(stages).items() if stage.kind == "pack"]
    return {row.patient for rows in packs for row in rows}


@pytest.fixture(scope="module")
def graph():
    return graph_of()


@pytest.mark.parametrize("source", ["diffusion", "csgan", "real", "none"])
@pytest.mark.parametrize("splits", [{}, {"splits.test": "rotate"}, {"splits.folds": 1}])
def test_models_learn_from_their_folds_training_patients_and_the_search_never_reads_the_test_patients(source, splits):
    graph = graph_of({"augmentation.source": source} | splits)
    for roles, stages in zip(graph.division.folds, graph.targets(graph.settings), strict=True):
        (regressor,) = stages
        learned_from = [*regressor.inputs["train"], *regressor.inputs["sequences"]]
        assert patients_behind(graph, learned_from) == set(graph.division.patients(*roles.train))
        assert [stage.kind for stage in regressor.inputs["validation"]] == ["pack"]
        assert patients_behind(graph, stages).isdisjoint(graph.division.patients(roles.test))


@pytest.mark.parametrize(
    ("name", "value", "kinds"),
    [
        ("regressor.listnet_weight", 0.3, {"regressor"}),
        ("augmentation.epsilon", 1, {"regressor"}),
        ("augmentation.epsilon", 0.25, {"regressor", "sequences"}),
        ("sampling.guidance_scale", 3, {"regressor", "sequences"}),
        ("diffusion.min_snr_gamma", 5, {"regressor", "sequences", "diffusion"}),
        ("diffusion.synthetic_ratio", 0.1, {"regressor", "sequences", "diffusion"}),
        ("csgan.order_weight", 0, MODELS),
        ("diffusion.gradient_checkpointing", True, set()),
        ("diffusion.micro_batch", 2, set()),
        ("sampling.batch_size", 5, set()),
    ],
)
def test_a_setting_changes_only_the_stages_below_it(graph, name, value, kinds):
    assert new_kinds(stages_of(graph), stages_of(graph, {name: value})) == kinds


def test_every_numeric_setting_reaches_a_key(graph):
    ours = [name for name in sweepable() if hasattr(graph.settings, name.partition(".")[0])]
    numbers = {name: v for name in ours if type(v := graph.settings.value(name)) in (int, float)}
    del numbers["sampling.batch_size"]
    for name, value in numbers.items():
        other = (
            0.25
            if name.endswith(("epsilon", "ema"))
            else 2
            if name.endswith("patch") and value != 2
            else value * 2 or 1
        )
        assert "regressor" in new_kinds(stages_of(graph), stages_of(graph, {name: other})), name


def test_the_objective_pulls_only_what_it_needs(graph):
    assert "csgan" not in new_kinds({}, stages_of(graph, {"diffusion.synthetic_ratio": 0}))
    assert (
        stages_of(graph, {"regressor.listnet_weight": 0}).keys()
        == stages_of(graph, {"augmentation.source": "none"}).keys()
    )
    assert "regressor" not in new_kinds({}, stages_of(graph_of({"objective": "fid"})))


def test_hardware_and_names_are_not_in_keys_but_seed_and_a_chosen_precision_are(graph):
    same = graph_of({"name": "other", "resources.workers": 2, "resources.cpus": 2, "search.trials": 99})
    assert stages_of(same).keys() == stages_of(graph).keys()
    for change in ({"seed": 1}, {"resources.precision": "bf16"}):
        other = graph_of(change)
        assert new_kinds(stages_of(graph), stages_of(other)) == MODELS
        assert other.division.assignment == graph.division.assignment


def test_no_swept_setting_changes_the_judge(graph):
    def judges(params):
        return [stage.key for stage in graph.folds(graph.settings.configured(params))[0].judges()]

    assert judges({"regressor.steps": 7, "regressor.listnet_weight": 3, "sampling.guidance_scale": 4}) == judges({})


@given(st.integers(1, 12), st.integers(1, 4))
def test_a_finer_step_holds_every_stage_of_a_coarser_one_and_each_level_once(graph, parts, finer):
    def sequences(parts):
        return graph.targets(graph.settings.configured({"augmentation.epsilon": 1 / parts}))[0][0].inputs["sequences"]

    assert {stage.key for stage in sequences(parts)} <= {stage.key for stage in sequences(parts * finer)}
    levels = sorted(level for stage in sequences(parts) for level in stage.reads["levels"])
    assert levels == pytest.approx([index / parts for index in range(3 * parts + 1)])


def test_data_enters_by_content(tmp_path):
    write_cohort(tmp_path / "a", 60)
    first = graph_of(from_folder(tmp_path / "a"))
    assignment, parts = first.division.assignment, first.division.parts
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    assert stages_of(graph_of(from_folder(tmp_path / "moved"))).keys() == stages_of(first).keys()

    def changed(fold):
        return new_kinds(
            stages_of(first, fold=fold), stages_of(graph_of(from_folder(tmp_path / "a"), assignment), fold=fold)
        )

    Image.new("RGB", (24, 24), "red").save(parts["test"][0].source)
    assert changed(fold=0) == changed(fold=1) == set()
    relabelled = parts["0"][0]
    relabelled.source.rename(tmp_path / "a" / str((relabelled.grade + 1) % 4) / relabelled.source.name)
    assert (changed(fold=0), changed(fold=1)) == ({"regressor"}, MODELS)


@pytest.mark.parametrize("source", ["diffusion", "csgan"])
@pytest.mark.parametrize(
    ("objective", "anew"),
    [
        ("qwk", []),
        ("spearman", ["consistency"]),
        (["qwk", "anatomy"], ["consistency"]),
        ("cmmd", ["clip", "inception"]),
    ],
)
def test_an_objectives_test_score_is_not_of_the_generated_images_that_chose_the_winner(source, objective, anew):
    graph = graph_of({"augmentation.source": source, "objective": objective})
    for fold in graph.folds(graph.settings):
        for family in ("consistency", "clip", "inception"):
            validation, test = (
                {key: own for key, own in walk(fold.scoring([family], role)).items() if own.kind == "sequences"}
                for role in ("validation", "test")
            )
            assert len(test) == len(validation) > 0
            seeds = {own.reads["seed"] for own in (validation | test).values()}
            assert len(seeds) == (2 if family in anew else 1)


def test_real_images_are_encoded_once_for_all_folds_and_weights_enter_by_content(tiny_weights, tmp_path):
    def keys(vae, kind):
        graph = graph_of({"diffusion.vae": vae, "diffusion.synthetic_ratio": 0, "evaluation.metrics": ["fid", "kid"]})
        stages = walk(s for fold in graph.folds(graph.settings) for group in final_stages(fold) for s in group)
        return {key for key, stage in stages.items() if stage.kind == kind and stage.needs[0].kind == "pack"}

    shutil.copytree(tiny_weights / "sd/vae", tmp_path / "vae")
    assert (len(keys(tmp_path / "vae", "latents")), len(keys(tmp_path / "vae", "features"))) == (5, 6)
    assert keys(tmp_path / "vae", "latents") == keys(tiny_weights / "sd/vae", "latents")
    with (tmp_path / "vae/diffusion_pytorch_model.safetensors").open("ab") as file:
        file.write(b" ")
    assert keys(tmp_path / "vae", "latents").isdisjoint(keys(tiny_weights / "sd/vae", "latents"))


def test_synthetic_images_from_elsewhere_are_refused_for_a_fold_that_scores_their_patients(graph, tmp_path):
    for index, fold in enumerate(graph.division.folds):
        write_cohort(tmp_path / str(index), 12)
        (tmp_path / f"{index}/patients.txt").write_text(
            "\n".join(["# of another hospital", *graph.division.patients(*fold.train)])
        )
    kinds = new_kinds({}, stages_of(graph_of({"diffusion.synthetic_folder": tmp_path / "{fold}"})))
    assert "csgan" not in kinds
    with pytest.raises(InputError, match="patients whom fold 1 validates or tests on"):
        graph_of({"diffusion.synthetic_folder": tmp_path / "0"})
    for text, message in [
        (graph.division.patients("test")[0], "fold 0 validates or tests"),
        ("p1", "unknown"),
        ("", "empty"),
    ]:
        (tmp_path / "0/patients.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            graph_of({"diffusion.synthetic_folder": tmp_path / "{fold}"})
