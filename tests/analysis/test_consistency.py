import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from analysis.consistency import anatomy, consistency_scores
from analysis.likeness import memorisation_scores, thumbnails
from study.data.phantom import frames
from trainables.preprocessing import Preprocessing

LEVELS = np.arange(0, 2.1, 0.25)


def test_scores_follow_their_definitions():
    judged = LEVELS + np.random.default_rng(0).normal(0, 0.4, (20, 9))
    scores = consistency_scores(LEVELS, judged, np.array([3, 2, 1]))
    decided, rounded = [0, 1, 3, 4, 5, 7, 8], judged.round().clip(0, 2)
    asked, seen = np.tile(LEVELS[decided].round(), 20), rounded[:, decided].ravel()
    at_real_mix = [0, 0, 0, 4, 4, 8]
    expected = {
        "spearman": np.mean([spearmanr(LEVELS, own).statistic for own in judged]),
        "monotonicity": np.mean(judged[:, 1:] > judged[:, :-1]),
        "consistency_rmse": np.sqrt(np.mean((judged - LEVELS) ** 2)),
        "consistency_accuracy": np.mean(asked == seen),
        "consistency_qwk": cohen_kappa_score(asked, seen, weights="quadratic"),
        "consistency_mae/best80": np.sort(np.abs(judged - LEVELS).mean(1))[:16].mean(),
        "consistency_mae/grade_1": np.abs(judged[:, 4] - 1).mean(),
        "consistency_qwk/real_mix": cohen_kappa_score(
            np.tile(LEVELS[at_real_mix], 20), rounded[:, at_real_mix].ravel(), weights="quadratic"
        ),
        "judged_images": 180,
        "judged_images/best80": 144,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_generator_that_ignores_the_level_scores_zero_and_not_nan():
    scores = consistency_scores(LEVELS, np.ones((5, 9)), np.ones(3))
    assert (scores["spearman"], scores["monotonicity"], scores["consistency_qwk"]) == (0, 0, 0)


@pytest.fixture(scope="module")
def images():
    return np.stack([Preprocessing(32, 3)(frame.render(32)) for frame in frames(110, seed=1)[:600]])


def test_anatomy_tells_one_view_getting_darker_from_strangers_and_from_collapse(images):
    assert anatomy(images[:100], images[:100] // 2) == 1
    assert anatomy(images[:100], images[100:200]) == pytest.approx(0.5, abs=0.1)
    assert anatomy(images[[0] * 10], images[[1] * 10]) == 0.5


def test_the_memorisation_check_catches_copies_and_nothing_else(images):
    training, unseen, fresh = images[:300], images[300:450], images[450:]

    def share(generated):
        return memorisation_scores(*map(thumbnails, (generated, unseen, training)))["memorised_share"]

    disguised = (training[:100, :, ::-1] * 0.8 + np.random.default_rng(0).normal(20, 3, (100, 32, 32, 3))).astype("u1")
    assert share(training[:100]) == 1
    assert share(disguised) > 0.95
    assert share(np.concatenate([training[:50], fresh])) == pytest.approx(0.25, abs=0.05)
    assert share(fresh) < 0.06
    assert share(gaussian_filter(fresh, (0, 2, 2, 0))) < 0.15
