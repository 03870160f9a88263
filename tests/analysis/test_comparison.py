import numpy as np
import pytest
from sklearn.metrics import f1_score, recall_score

from analysis.comparison import paired_gains
from analysis.cross_validation import best_per_fold, pareto_set
from analysis.predictions import Predictions, evaluate
from search_spaces.errors import InputError


def cohort(random, patients=60):
    """Images of one patient share a severity, and a look that misleads every grader alike."""
    who = np.repeat(np.arange(patients), random.integers(1, 12, patients))
    severity = (random.uniform(0, 3, patients)[who] + random.normal(0, 0.3, len(who))).clip(0, 3)
    return who, severity.round().astype(int), severity + random.normal(0, 0.3, patients)[who]


def trained(random, seen, error=0.35, habit=0):
    """Each trained model has a shift and a noise level of its own. `habit` is what its method does to each patient."""
    who, grades, looks = seen
    outputs = looks + random.normal(0, 0.15) + habit + random.normal(0, error * random.lognormal(0, 0.25), len(who))
    return Predictions(grades, outputs, who, 4)


def qwk(own):
    weights, counts = (
        np.subtract.outer(range(4), range(4)) ** 2,
        np.bincount(own.grades * 4 + own.predicted, minlength=16).reshape(4, 4),
    )
    return 1 - (counts * weights).sum() / (np.outer(counts.sum(1), counts.sum(0)) * weights).sum() * counts.sum()


@pytest.mark.parametrize("habits", [0, 0.25])
def test_when_nothing_is_truly_better_a_gain_is_rarely_claimed_and_the_headline_is_not_flattered(habits):
    random, claims, on_test, on_validation = np.random.default_rng(0), [], [], []
    for _ in range(200):
        test, validation = cohort(random), [cohort(random) for _ in range(5)]
        seeds = random.integers(2**32, size=(41, 5))  # a model is its seed, so its luck follows it to the test patients

        def models(candidate, cohorts, habit=0, seeds=seeds):
            return [
                trained(np.random.default_rng(s), own, habit=habit)
                for s, own in zip(seeds[candidate], cohorts, strict=True)
            ]

        merits = np.array([list(map(qwk, models(candidate, validation))) for candidate in range(41)])
        winner = 1 + best_per_fold(merits[1:].tolist(), each_fold_alone=False)[0]
        sides = [models(own, [test] * 5, random.normal(0, habits, 60)[test[0]]) for own in (winner, 0)]
        gain = paired_gains(*sides, chosen_from=40, draws=200)["qwk"]
        claims.append(gain["low"] > 0)
        fresh = [qwk(own) for own in models(winner, [cohort(random)] * 5)]
        on_test.append(np.mean(list(map(qwk, models(winner, [test] * 5)))) - np.mean(fresh))
        on_validation.append(merits[winner].mean() - merits[0].mean())
    assert np.mean(claims) <= 0.05
    assert abs(np.mean(on_test)) < 3 * np.std(on_test) / 200**0.5
    assert np.mean(on_validation) > 3 * np.std(on_validation) / 200**0.5  # which is why validation is not the headline


def test_a_real_gain_is_found_and_more_comparisons_widen_its_interval():
    random = np.random.default_rng(1)
    seen = cohort(random, 200)
    good, poor = ([trained(random, seen, error) for _ in range(5)] for error in (0.2, 0.6))
    alone, among_ten = (paired_gains(good, poor, comparisons=count) for count in (1, 10))
    assert max(0, among_ten["qwk"]["low"]) < alone["qwk"]["low"] and alone["mae"]["high"] < 0
    for name, gain in alone.items():
        assert gain["folds"] == pytest.approx(
            [a.scores()[name] - b.scores()[name] for a, b in zip(good, poor, strict=True)]
        )
    assert paired_gains(good[:1], poor[:1])["qwk"]["low"] is None
    assert paired_gains(good, good)["qwk"]["high"] == 0


def test_predictions_made_elsewhere_are_evaluated_as_scikit_learn_would():
    folds = [
        Predictions([0, 0, 1, 2, 3, 3], outputs, list("aabcdd"), 4)
        for outputs in ([0, 1, 1, 1.4, 9, 2], [0, 0, 2, 2, 3, 3])
    ]
    found = evaluate(folds)
    assert found.confusion.tolist() == [[3, 1, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 1, 3]]
    assert found.by_grade["f1/1"]["folds"] == [f1_score(own.grades, own.predicted, average=None)[1] for own in folds]
    assert found.remission["sensitivity"]["folds"] == [
        recall_score(own.grades >= 2, own.predicted >= 2) for own in folds
    ]
    assert found.remission["specificity"]["folds"] == [1, 2 / 3]


def test_a_missing_fold_or_image_is_never_averaged_away():
    whole = Predictions([0, 1], [0.1, 0.9], [1, 2], 2)
    for attempt in (
        lambda: evaluate([whole, None]),
        lambda: paired_gains([whole], [whole, whole]),
        lambda: paired_gains([whole], [Predictions([1, 0], [0.9, 0.1], [2, 1], 2)]),
        lambda: Predictions([0, 1], [0.1, np.nan], [1, 2], 2),
        lambda: Predictions([1, 2], [0.1, 0.9], [1, 2], 2),
    ):
        with pytest.raises(InputError):
            attempt()


def test_the_pareto_set():
    assert pareto_set([[1, 1], [2, 0], [0, 2], [1, 0], [1, 1], [2, -1]]) == [1, 0, 2]
