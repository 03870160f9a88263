"""Whole studies, on real Ray."""

import re

import numpy as np
import pytest
import ray
from sklearn.metrics import cohen_kappa_score

import study
from study.results.lineage import Lineage
from study.workspace.arrays import digits
from study.workspace.files import read_json
from tests.cohorts import from_folder, write_cohort
from tests.study.test_tracking import runs_of

pytestmark = pytest.mark.usefixtures("warm_ray")
TWO_FOLDS = {"splits.folds": 2, "search.space": {}, "evaluation.metrics": []}


def run(workspace, overrides):
    return study.run("smoke", workspace, overrides, quiet=True)


def computed(result, *kinds):
    return [result.status()["stages"].get(kind, {"computed": 0})["computed"] for kind in kinds]


def test_trials_share_one_producer_of_each_stage(smoke):
    table = smoke.table()
    assert (list(table["state"]), list(table["folds"])) == (["complete"] * 4, [5] * 4)
    generators = len(table.groupby(["diffusion.min_snr_gamma", "diffusion.synthetic_ratio"]))
    assert computed(smoke, "csgan", "diffusion", "regressor") == [5, 5 * generators, 5 * (4 + 1)]
    assert smoke.status()["stages"]["diffusion"]["reused"] >= 5 * (4 - generators) > 0
    assert [trial.value for trial in smoke.optuna().trials] == list(table["qwk"])


def test_the_winner_is_best_on_validation_and_only_it_and_the_baseline_meet_the_test_patients(smoke):
    best, table = smoke.best(), smoke.table()
    assert best.validation["qwk"]["mean"] == table["qwk"].max()
    assert best.params == table.loc[table["qwk"].idxmax(), list(best.params)].to_dict()
    assert (computed(smoke, "predictions"), best.looks) == ([5 + 5], 1)
    store, test_pack = smoke.workspace.store, smoke.membership.parts["test"].pack
    for configuration in smoke.configurations:
        assert test_pack not in Lineage(store).behind(
            stage_id for stage_ids in configuration.targets for stage_id in stage_ids
        )
        assert list(configuration.scores.values()) == [
            store.scores(configuration.targets[f]) for f in configuration.scores
        ]
    assert test_pack in Lineage(store).behind(best.finalist.predictions)


def test_test_scores_follow_from_the_exported_models_and_the_test_images(smoke):
    best = smoke.best()
    tested = next(
        filter(
            lambda f: read_json(f)["inputs"]["regressor"] == [best.finalist.regressors[2]],
            smoke.workspace.root.glob("store/predictions/*/stage.json"),
        )
    )
    facts = read_json(tested)
    severities = best.regressor(fold=2).severities(np.load(best.stored(facts["inputs"]["images"][0]) / "images.npy"))[0]
    expected = cohen_kappa_score(digits(facts["reads"]["grades"]), severities.round().clip(0, 3), weights="quadratic")
    assert best.test["qwk"]["folds"][2] == pytest.approx(expected)
    assert len(best.regressor().graders) == 5


def test_the_baseline_differs_from_the_winner_only_in_having_no_synthetic_images(smoke):
    best = smoke.best()
    for stage_ids in zip(best.finalist.regressors, best.baseline.finalist.regressors, strict=True):
        winner, baseline = (read_json(best.stored(stage_id) / "stage.json") for stage_id in stage_ids)
        del winner["reads"]["use"], winner["reads"]["settings"]["listnet_weight"], winner["reads"]["settings"]["lists"]
        assert winner["reads"] == baseline["reads"]
        assert winner["inputs"] | {"sequences": []} == baseline["inputs"] != winner["inputs"]


@pytest.mark.parametrize(
    ("gain", "half", "words"),
    [
        (-0.1, 0.01, "did not beat the baseline"),
        (0, 0.01, "did not beat"),
        (0.0004, 0.01, "did not beat"),
        (0.1, 0.2, r"ahead, in 5 of 5 folds, but that may be chance.*95% interval -0.100 to \+0.300"),
        (0.1, 0.05, "^Synthetic images beat the baseline"),
    ],
)
def test_the_verdict_claims_no_more_than_was_measured(smoke, gain, half, words):
    best = smoke.best()
    best.test["qwk"]["folds"] = [value + gain for value in best.baseline.test["qwk"]["folds"]]
    best.gains = {"qwk": best.gains["qwk"] | {"mean": gain, "low": gain - half, "high": gain + half}}
    assert re.search(words, best.verdict())


def test_a_finished_study_computes_nothing_and_gives_the_same_answer(smoke):
    again = run(smoke.workspace.root, {})
    assert again.folder.ledgers()[-1].kinds == {}
    assert again.best().to_dict() == smoke.best().to_dict()


@pytest.mark.parametrize(
    "space",
    [{"sampling.guidance_scale": [1, 5]}, {"augmentation.epsilon": [1, 0.2]}, {"regressor.listnet_weight": [0.2, 7]}],
)
@pytest.mark.slow
def test_sweeping_a_cheap_setting_trains_no_generator(smoke, space):
    result = run(smoke.workspace.root, {"name": next(iter(space)), "search.space": space, "evaluation.metrics": []})
    assert computed(result, "csgan", "diffusion", "regressor") == [0, 0, 10]


@pytest.mark.slow
def test_more_trials_continue_a_study_and_each_new_winner_is_a_look(tmp_path):
    overrides = TWO_FOLDS | {"augmentation.source": "real", "search.sampler": "grid"}
    overrides["search.space"] = {"regressor.steps": [1, 60]}
    first, second = (run(tmp_path, overrides | {"search.trials": trials}) for trials in (1, 2))
    assert second.configurations[:2] == first.configurations
    assert computed(second, "regressor") == [2 * 4]
    best = second.best()
    assert (best.params, best.baseline.params["regressor.steps"], best.looks) == ({"regressor.steps": 60}, 60, 2)
    assert "uses no synthetic images" in best.verdict()
    for change, message in [({"seed": 1}, "seed was 0 and is 1"), ({"search.space": {"regressor.steps": [1]}}, "= 60")]:
        with pytest.raises(study.InputError, match=f"(?s)name=NEW_NAME.*{message}"):
            run(tmp_path, overrides | change)


@pytest.mark.slow
def test_the_saved_winner_is_recomputed_bit_for_bit_in_an_empty_workspace(smoke, tmp_path):
    best = smoke.best()
    best.save(tmp_path / "best.yaml")
    again = study.run(tmp_path / "best.yaml", tmp_path / "empty", quiet=True).best()
    assert (again.validation, again.test) == (best.validation, best.test)
    for stage_id in best.finalist.regressors + best.finalist.generators:
        assert (again.stored(stage_id) / "model.safetensors").read_bytes() == (
            best.stored(stage_id) / "model.safetensors"
        ).read_bytes()


@pytest.mark.slow
def test_a_corrected_label_keeps_the_split_rescores_and_is_still_reproducible(tmp_path):
    written = write_cohort(tmp_path / "images")
    overrides = TWO_FOLDS | from_folder(tmp_path / "images") | {"augmentation.source": "none"}
    first = run(tmp_path / "workspace", overrides)
    for file, _, grade in written[::9]:
        file.rename(tmp_path / "images" / str(3 - grade) / file.name)
    second = run(tmp_path / "workspace", overrides)
    assert (second.record.assignment, second.record.split_is_fresh) == (first.record.assignment, False)
    assert second.best().validation != first.best().validation
    assert first.revision.configurations() == first.configurations
    assert computed(second, "pack") == [3]
    second.best().save(tmp_path / "best.yaml")
    assert study.run(tmp_path / "best.yaml", tmp_path / "empty", quiet=True).best().test == second.best().test


@pytest.mark.slow
def test_a_diverged_configuration_is_failed_cannot_win_and_frees_its_resources(tmp_path):
    overrides = TWO_FOLDS | {"diffusion.synthetic_ratio": 0, "search.space": {"diffusion.learning_rate": [1e30, 1e-3]}}
    result = run(tmp_path, overrides)
    (failed,) = [trial for trial in result.status()["configurations"] if trial["state"] == "failed"]
    assert "diverged" in failed["error"] and failed["value"] is None
    assert result.best().params == {"diffusion.learning_rate": 1e-3}
    assert sorted(trial.state.name for trial in result.optuna().trials) == ["COMPLETE", "FAIL"]
    assert run(tmp_path, overrides).folder.ledgers()[-1].kinds == {}
    assert ray.get(ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: "free").remote(), timeout=60) == "free"
    with pytest.raises(study.StudyFailed, match=r"(?s)No configuration is complete.*diverged"):
        run(tmp_path, overrides | {"name": "hopeless", "search.space": {"diffusion.learning_rate": [1e30]}})


@pytest.mark.slow
def test_a_configuration_that_runs_out_of_memory_is_failed_and_tried_again_by_the_next_run(tmp_path):
    overrides = TWO_FOLDS | {"splits.folds": 1, "augmentation.source": "none", "search.sampler": "grid"}
    overrides["search.space"] = {"regressor.width": [4, 2**22]}
    for _ in range(2):
        result = run(tmp_path, overrides)
        assert [trial["state"] for trial in result.status()["configurations"]] == ["complete", "failed"]
        assert "out of memory in the regressor stage" in result.status()["configurations"][1]["error"]
        assert result.configurations[-1].retry
    assert (result.best().params, result.best().test["qwk"]["sd"]) == ({"regressor.width": 4}, None)
    assert "no interval" in result.report(tmp_path / "report").read_text()


@pytest.mark.slow
def test_a_hopeless_configuration_is_pruned_and_recorded_as_such(tmp_path):
    space = {"regressor.learning_rate": [0.02, 0.019, 0.018, 0.017, 1e-9, 1e-8]}
    overrides = {"search.space": space, "search.sampler": "grid", "search.trials": 4, "augmentation.source": "real"}
    overrides |= {"evaluation.metrics": [], "regressor.steps": 20}
    run(tmp_path, overrides | {"search.race": False})
    result = run(tmp_path, overrides | {"search.trials": 6})
    assert list(result.table()["state"]) == ["complete"] * 4 + ["pruned"] * 2
    assert result.table()["value"][4:].isna().all() and result.table()["folds"][4:].max() < 5
    assert [trial.state.name for trial in result.optuna().trials[4:]] == ["PRUNED"] * 2
    pruned = [tracked for tracked in runs_of(result)["configuration"] if tracked.data.tags["study.state"] == "pruned"]
    assert [(tracked.info.status, tracked.data.metrics, "pruned" in tracked.info.run_name) for tracked in pruned] == [
        ("KILLED", {}, True)
    ] * 2
    unraced = run(tmp_path, overrides | {"search.trials": 6, "search.race": False})
    assert list(unraced.table()["state"]) == ["complete"] * 6


@pytest.mark.slow
def test_a_budget_of_hours_starts_no_configuration_once_it_is_spent(smoke):
    result = run(smoke.workspace.root, {"name": "hurried", "search.trials": None, "search.hours": 1e-9})
    assert (list(result.table()["state"]), len(result.best().baseline.test["qwk"]["folds"])) == (["complete"], 5)


@pytest.mark.slow
def test_several_objectives_give_a_pareto_set_that_holds_the_winner(smoke, tmp_path):
    overrides = {"name": "two aims", "objective": ["qwk", "consistency_mae"], "search.race": False}
    result = run(smoke.workspace.root, overrides | {"search.space": {"sampling.guidance_scale": [1, 2, 8]}})
    table = result.table()
    is_beaten = [
        ((table["qwk"] > row.qwk) & (table["consistency_mae"] < row.consistency_mae)).any()
        for row in table.itertuples()
    ]
    assert list(table["pareto"]) == [not beaten for beaten in is_beaten]
    assert result.best().to_dict()["pareto"][0]["params"] == result.best().params
    assert {trial.user_attrs["configuration"] for trial in result.optuna().best_trials} == {
        trial.number for trial in result.pareto()
    }
    assert "The Pareto set" in result.report(tmp_path).read_text()


def test_an_objective_that_the_baseline_cannot_have_does_not_fail_it(smoke):
    best = run(smoke.workspace.root, {"name": "ordered", "objective": ["qwk", "spearman"], "search.space": {}}).best()
    assert "spearman" in best.validation and best.baseline.test["qwk"] == smoke.best().baseline.test["qwk"]


@pytest.mark.slow
def test_an_arm_that_was_tested_and_then_replaced_is_a_look(tmp_path):
    overrides = TWO_FOLDS | {"augmentation.source": "none"}
    arms = [{"short": {"set": {"regressor.steps": steps}}} for steps in (2, 2, 3)]
    answers = [run(tmp_path, overrides | {"arms": arm}).best() for arm in arms]
    assert [(best.looks, best.gains["qwk"]["confidence"]) for best in answers] == [
        *[(1, 0.975)] * 2,
        (2, pytest.approx(1 - 0.05 / 3)),
    ]


def test_a_second_driver_is_refused_while_the_first_lives(smoke):
    with smoke.folder.driving():
        assert smoke.status()["active"]
        with pytest.raises(study.InputError, match="already running"):
            run(smoke.workspace.root, {})
    assert not smoke.status()["active"]
