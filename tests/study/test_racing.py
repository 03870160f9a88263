"""Racing and pacing, on simulated studies with a known truth."""

import numpy as np
import pytest

from benchmarks.searches import at_equal_cost, racing
from benchmarks.simulated import Truth, joint, simulate
from study.search.racing import Race
from study.workspace.stage import walk


def raced(tables):
    race = Race(tables.shape[1])
    for table in tables:
        race.add(dict(enumerate(table)))
    return race


def test_the_margin_is_the_stated_one():
    scores = np.random.default_rng(0).normal(size=(6, 5))
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    margin = 1.64 * np.sqrt(np.square(residuals).sum() / (5 * 4)) * np.sqrt(2 * (1 / 2 - 1 / 5))
    race, leader = raced(scores[..., None]), scores[scores.mean(1).argmax()]
    verdicts = [race.is_behind({fold: [leader[fold] - share * margin] for fold in (1, 3)}) for share in (0.99, 1.01)]
    assert verdicts == [False, True]
    assert not raced(scores[:2, :, None]).is_behind({0: [-100]})


def test_with_two_objectives_only_what_is_behind_on_both_is_stopped():
    race = raced(np.random.default_rng(0).normal(size=(6, 5, 2)))
    assert [race.is_behind({0: merits}) for merits in ([-50, -50], [-50, 50], [50, -50])] == [True, False, False]


def test_racing_runs_at_most_half_the_folds_for_at_most_a_tenth_more_regret():
    found = racing(spread=1, studies=600)
    assert found["share_of_folds"] <= 0.5 and found["regret_ratio"] <= 1.1


def test_the_later_generators_of_a_pruned_configuration_are_never_trained():
    settings, graph = joint()

    def score(params, fold):
        return Truth(settings, 0).score(params, fold) / 100 - (params.get("diffusion.min_snr_gamma") != 1)

    run = simulate(settings, graph, score, gpus=1)
    hopeless = [trial for trial in run.search.searched if trial.params["diffusion.min_snr_gamma"] != 1]
    assert len(hopeless) >= 2 and {trial.state for trial in hopeless} == {"pruned"}
    for trial in hopeless:
        last = walk(graph.targets(settings.configured(trial.params))[-1]).values()
        assert [run.store.has(stage) for stage in last if stage.kind == "diffusion"] == [False]


def test_nothing_is_raced_when_the_test_patients_rotate():
    settings, graph = joint()
    rotating = settings.model_copy(update={"splits": settings.splits.model_copy(update={"test": "rotate"})})
    assert {trial.state for trial in simulate(rotating, graph, Truth(settings, 0).score, 1).search.searched} == {
        "complete"
    }


@pytest.mark.parametrize("seed", range(2))
def test_the_joint_preset_keeps_sixteen_gpus_busy(seed):
    settings, graph = joint()
    run = simulate(settings.model_copy(update={"seed": seed}), graph, Truth(settings, seed).score, gpus=16)
    assert run.busy >= 0.7 and len({trial.identity for trial in run.search.searched}) == 40


@pytest.mark.slow
def test_at_equal_cost_the_search_finds_better_settings_than_stock_tpe():
    ours, theirs, _ = np.mean(at_equal_cost(range(12)), axis=0)
    assert ours < theirs
