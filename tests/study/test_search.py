import statistics
from collections import Counter

import pytest

from benchmarks.simulated import MemoryStore
from search_spaces.errors import InputError
from search_spaces.study_file import load_settings, load_study
from study.runner.plan import checked_graph, make_plan
from study.runner.progress import seconds_left
from study.runner.resume import resume
from study.search.proposals import Search
from study.workspace.layout import Workspace
from study.workspace.records import Ledger, Running, Tally


def searched(overrides, score=lambda params: 0.5, known=(), store=None, sampler=None):
    """Every configuration that is proposed when each is scored at once by `score`."""
    settings = load_settings("smoke", overrides)
    search = Search(
        settings, checked_graph(settings, None, download=False), known, store or MemoryStore(), sampler=sampler
    )
    while configuration := search.propose():
        value = score(configuration.params)
        configuration.scores = {fold: {"qwk": value, "mae": value} for fold in range(5)}
        configuration.state = "complete"
        search.tell(configuration)
    return search.configurations


def params_of(configurations, role="search"):
    return [configuration.params for configuration in configurations if configuration.role == role]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_no_point_runs_twice_and_an_exhausted_space_ends_the_study(sampler):
    space = {"diffusion.min_snr_gamma": [1, 1.0, None], "sampling.guidance_scale": {"low": 1, "high": 3, "step": 0.5}}
    points = params_of(searched({"search.space": space, "search.sampler": sampler, "search.trials": 50}))
    assert len({tuple(point.values()) for point in points}) == len(points) == 10


def test_a_grid_runs_whole_unless_the_user_gives_it_a_budget():
    grid = {"search.sampler": "grid", "search.space": {"regressor.listnet_weight": list(range(1, 46))}}
    assert [len(params_of(searched(grid | budget))) for budget in ({}, {"search.trials": 7})] == [45, 7]


def test_points_that_compute_the_same_are_one():
    space = {"augmentation.source": ["none", "diffusion"], "sampling.guidance_scale": [1, 2, 3]}
    assert len(params_of(searched({"search.space": space, "search.trials": 50}))) == 4


def test_an_empty_space_is_one_configuration_beside_its_baseline():
    assert [configuration.params for configuration in searched({"search.space": {}})] == [
        {"augmentation.source": "none"},
        {},
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_values_come_first_and_generators_are_explored_before_more_are_trained(seed):
    points = params_of(searched({"search.trials": 12, "search.trials_per_generator": 4, "seed": seed}))
    assert list(points[0].values()) == [1, 0.3, 2, 0.5, 1]
    generators = [(point["diffusion.min_snr_gamma"], point["diffusion.synthetic_ratio"]) for point in points]
    assert [len(set(generators[:count])) <= count / 4 for count in (4, 8, 12)] == [True] * 3


def test_more_trials_continue_the_search():
    first = searched({"search.trials": 3})
    longer = searched({"search.trials": 5}, known=first)
    assert longer[: len(first)] == first
    assert len({configuration.identity for configuration in longer if configuration.role == "search"}) == 5


@pytest.mark.parametrize(("objective", "towards"), [("qwk", 10), ("mae", 0)])
def test_tpe_follows_the_objectives_own_direction(objective, towards):
    space = {"sampling.guidance_scale": {"low": 0, "high": 10}}
    points = searched(
        {"search.space": space, "search.trials": 30, "objective": objective},
        lambda params: params.get("sampling.guidance_scale", 0),
    )
    assert statistics.median(abs(params["sampling.guidance_scale"] - towards) for params in params_of(points)[15:]) < 2


def test_the_baseline_gets_every_regressor_setting_that_the_search_tried():
    space = {
        "regressor.learning_rate": [0.1, 0.01],
        "regressor.listnet_weight": [1, 2],
        "diffusion.widths": [[8], [16]],
    }
    baselines = params_of(searched({"search.space": space, "search.trials": 8}), "baseline")
    assert sorted(params.pop("regressor.learning_rate") for params in baselines) == [0.01, 0.1]
    assert baselines == [{"augmentation.source": "none"}] * 2


def test_an_arm_that_ranks_tunes_its_own_listnet_weight():
    arms = {"real": {"set": {"augmentation.source": "real"}}, "plain": {"set": {"augmentation.source": "none"}}}
    found = [candidate for candidate in searched({"arms": arms}) if candidate.role == "arm"]
    weights = [(candidate.arm, candidate.params.get("regressor.listnet_weight")) for candidate in found]
    assert weights == [("real", 0.01), ("real", pytest.approx(0.1**0.5)), ("real", 10), ("plain", None)]


def test_a_study_that_was_stopped_before_its_first_score_may_change_its_settings(tmp_path):
    workspace = Workspace(tmp_path)
    settings, defaults = load_study("smoke")
    folder, graph = workspace.study("smoke"), make_plan(settings, workspace, download=False).graph
    resume(folder, settings, defaults, graph, None, [])
    folder.revision(0).save(Search(settings, graph, [], MemoryStore()).propose())
    plan = make_plan(load_settings("smoke", {"splits.folds": 3}), workspace, download=False)
    assert (plan.record.revision, plan.configurations, len(plan.graph.division.folds)) == (1, [], 3)


def test_time_left_uses_each_kinds_own_pace_and_otherwise_the_overall_one():
    ledger = Ledger(
        kinds={"csgan": Tally(work=10, seconds=100)},
        running={"key": Running(kind="diffusion", work=20, share=0.5, seconds=20, has_started=True)},
    )
    assert seconds_left({"csgan": 20, "diffusion": 40, "regressor": 5}, ledger) == 10 * 10 + 30 * 2 + 5 * 6
    assert seconds_left({"csgan": 20}, Ledger()) is None


RANGES = {
    "diffusion.min_snr_gamma": {"low": 1, "high": 8},
    "diffusion.synthetic_ratio": {"low": 0, "high": 0.5},
    "regressor.listnet_weight": {"low": 0.01, "high": 10, "log": True},
}


def generators_of(points):
    return Counter((point["diffusion.min_snr_gamma"], point["diffusion.synthetic_ratio"]) for point in points)


def test_ranges_of_costly_settings_share_generators_which_spread_over_the_ranges():
    tried = generators_of(
        params_of(searched({"search.space": RANGES, "search.trials": 20, "search.trials_per_generator": 5}))
    )
    assert (len(tried), next(iter(tried))) == (4, (1, 0.3)) and min(tried.values()) >= 2
    assert max(gamma for gamma, _ in tried) > 6 and min(ratio for _, ratio in tried) < 0.13


def test_the_dearer_a_generator_the_more_trials_it_serves():
    common = {"search.space": RANGES, "search.trials": 24, "search.trials_per_generator": None}
    cheap, dear = (len(generators_of(params_of(searched(common | {"diffusion.steps": steps})))) for steps in (8, 8000))
    assert (cheap, dear) == (12, 2)


def test_generators_that_another_study_stored_are_used_before_any_is_trained(smoke):
    stored = set(generators_of(params_of(smoke.configurations)))
    overrides = {"search.space": RANGES, "search.trials": 8, "search.trials_per_generator": 8, "seed": 0}
    assert stored <= set(generators_of(params_of(searched(overrides, store=smoke.workspace.store))))


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_conditional_setting_is_swept_only_where_its_condition_holds(sampler):
    space = {
        "augmentation.source": ["csgan", "diffusion"],
        "sampling.guidance_scale": {"low": 1, "high": 3, "step": 1, "when": {"augmentation.source": "diffusion"}},
        "sampling.steps": {"choices": [2, 3], "when": {"sampling.guidance_scale": [2, 3]}},
    }
    points = params_of(searched({"search.space": space, "search.sampler": sampler, "search.trials": 50}))
    guided = [("diffusion", scale, steps) for scale in (2, 3) for steps in (2, 3)]
    assert sorted(tuple(point.values()) for point in points) == [("csgan",), ("diffusion", 1), *guided]
    with pytest.raises(InputError, match="must then stand above"):
        load_settings("smoke", {"search.space": dict(reversed(space.items()))})
