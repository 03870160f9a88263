"""What a sampler suggests is what runs."""

import itertools

import optuna
import pytest
from optuna.samplers import BruteForceSampler, GridSampler, RandomSampler, TPESampler

import study
from benchmarks.simulated import Truth, joint, simulate
from search_spaces.study_file import load_settings
from study.search.optuna_view import OptunaView, params_of
from study.search.samplers import seed_for
from tests.study.test_inline import INLINE, REAL_ONLY
from tests.study.test_search import RANGES, generators_of, searched
from tests.study.test_search import params_of as points_of

IMPORTED = {"search.sampler": "optuna.samplers.TPESampler"}


class Listening(RandomSampler):
    """Keeps every trial that it is told of."""

    def __init__(self):
        super().__init__(seed=0)
        self.trials = []

    def after_trial(self, study, trial, state, values):
        self.trials.append((params_of(trial), state.name, values, trial.intermediate_values))


def test_a_users_sampler_is_obeyed_and_told_every_score(tmp_path):
    sampler = Listening()
    overrides = {"search.space": {"regressor.learning_rate": {"low": 1e-3, "high": 0.1}}, "search.trials": 3}
    result = study.run({"extends": "smoke"} | INLINE | REAL_ONLY, tmp_path, overrides, quiet=True, sampler=sampler)
    assert len(result.searched) == 3 and result.settings.search.sampler.endswith(".Listening")
    assert sampler.trials == [
        (trial.params, "COMPLETE", [trial.value("qwk")], dict(enumerate(trial.values("qwk"))))
        for trial in result.searched
    ]
    assert study.ablate("smoke", tmp_path, repeats=0, quiet=True).ablation.variations


def test_a_users_sampler_is_told_which_trials_were_pruned(monkeypatch):
    sampler = Listening()
    monkeypatch.setattr("study.search.proposals.load_sampler", lambda *_: sampler)
    preset, graph = joint()
    search = preset.search.model_copy(update={"sampler": "any.Sampler", "trials": 10})
    run = simulate(preset.model_copy(update={"search": search}), graph, Truth(preset, 0).score, gpus=4)
    told = sorted((str(params), state) for params, state, *_ in sampler.trials)
    assert [state for _, state in told].count("PRUNED") > 0
    assert sorted(state for _, state in told) == sorted(trial.state.upper() for trial in run.search.searched)


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [(GridSampler({"sampling.guidance_scale": [1, 3]}), [1, 3]), (BruteForceSampler(0), [1, 2, 3])],
)
def test_the_search_ends_when_the_sampler_has_no_more_points(sampler, expected):
    overrides = IMPORTED | {"search.space": {"sampling.guidance_scale": [1, 2, 3]}, "search.trials": 9}
    points = points_of(searched(overrides, sampler=sampler))
    assert sorted(point["sampling.guidance_scale"] for point in points) == expected


def test_a_seeded_sampler_that_is_resumed_repeats_no_trial():
    common = IMPORTED | {"search.space": RANGES}
    first = searched(common | {"search.trials": 3}, sampler=RandomSampler(1))
    resumed = searched(common | {"search.trials": 5}, known=first, sampler=RandomSampler(1))
    assert points_of(resumed) == points_of(searched(common | {"search.trials": 5}, sampler=RandomSampler(1)))


def test_an_import_string_gives_that_sampler_with_the_studys_seed():
    common = {"search.space": RANGES, "search.sampler": "optuna.samplers:RandomSampler", "seed": 3}
    seed = seed_for(load_settings("smoke", common), 0)
    assert points_of(searched(common)) == points_of(searched(common, sampler=RandomSampler(seed)))


def test_random_is_plain_random_search():
    overrides = {"search.space": RANGES, "search.sampler": "random", "search.trials": 8}
    settings = load_settings("smoke", overrides)
    studies = [optuna.create_study(sampler=RandomSampler(seed_for(settings, number))) for number in range(8)]
    points = points_of(searched(overrides))
    assert points == [params_of(drawn.ask(OptunaView(settings).distributions)) for drawn in studies]
    assert len(generators_of(points)) == 8


def test_every_trial_of_the_default_search_is_one_that_optuna_gave(monkeypatch):
    asked = []
    ask = optuna.Study.ask
    monkeypatch.setattr(optuna.Study, "ask", lambda self: asked.append(ask(self)) or asked[-1])
    points = points_of(searched({"search.space": RANGES, "search.trials": 12, "search.trials_per_generator": 4}))
    assert points == list(map(params_of, asked))


def test_the_scores_steer_a_study_of_six_trials():
    def tried(sign):
        overrides = {"search.space": RANGES, "search.trials": 6, "search.trials_per_generator": 6}
        return points_of(searched(overrides, lambda params: sign * params.get("regressor.listnet_weight", 0)))

    rising, falling = tried(1), tried(-1)
    assert rising[:2] == falling[:2]
    assert all(itertools.starmap(dict.__ne__, zip(rising[2:], falling[2:], strict=True)))


@pytest.mark.parametrize(
    ("overrides", "sampler", "message"),
    [
        ({"search.sampler": "no_such.Sampler"}, None, "No module named 'no_such'"),
        ({"search.sampler": "optuna.samplers.GridSampler"}, None, "search_space"),
        ({"search.sampler": "optuna.pruners.NopPruner"}, None, "no Optuna sampler"),
        ({}, TPESampler, "Give an instance"),
        ({"splits.test": "rotate"} | IMPORTED, None, "would learn"),
        ({"splits.test": "rotate", "search.sampler": "grid"}, TPESampler(), "would learn"),
        ({"search.trials_per_generator": 3}, TPESampler(), "trials_per_generator would have no effect"),
        ({"search.trials_per_generator": 3, "search.sampler": "random"}, None, "would have no effect"),
        ({"search.trials_per_generator": 3, "search.space": {"sampling.steps": [2, 3]}}, None, "would have no effect"),
    ],
)
def test_a_search_that_cannot_be_as_asked_is_refused_before_anything_is_written(tmp_path, overrides, sampler, message):
    with pytest.raises(study.InputError, match=message):
        study.run("smoke", tmp_path, overrides, quiet=True, sampler=sampler)
    assert not list(tmp_path.iterdir())
