import numpy as np
import pytest
import scipy.linalg
import torch
from cleanfid.fid import kernel_distance
from scipy.spatial.distance import cdist
from torchmetrics.image.fid import _compute_fid

from analysis import distances
from analysis.quality import quality_scores


def two_sets(count, size):
    random = np.random.default_rng(0)
    return random.normal(size=(count, size)), random.normal(0.2, 1, (count, size)) @ random.normal(0, 0.4, (size, size))


@pytest.mark.parametrize(("count", "size"), [(200, 12), (10, 64)])
def test_frechet_equals_torchmetrics_with_more_or_fewer_images_than_dimensions(count, size, monkeypatch):
    monkeypatch.delattr(scipy.linalg, "sqrtm")
    first, second = two_sets(count, size)
    moments = [torch.tensor(moment) for own in (first, second) for moment in (own.mean(0), np.cov(own.T))]
    assert distances.frechet(first, second) == pytest.approx(_compute_fid(*moments).item(), rel=1e-6)
    assert distances.frechet(first, first) == pytest.approx(0, abs=1e-9)
    assert distances.frechet(first, first + 2) == pytest.approx(4 * size)


def test_kid_equals_clean_fids_on_the_whole_sets():
    first, second = two_sets(1100, 8)
    assert distances.kid(first, second) == pytest.approx(kernel_distance(first, second, 1, 1100))


def test_cmmd_of_two_orthogonal_points_follows_its_closed_form():
    assert distances.cmmd(np.array([[3.0, 0]] * 4), np.array([[0, 0.5]] * 2)) == pytest.approx(
        2000 * (1 - np.exp(-0.01))
    )


def test_precision_and_recall_follow_their_definition():
    generated, real = two_sets(80, 3)

    def covered(points, manifold):
        return (cdist(points, manifold) <= np.sort(cdist(manifold, manifold))[:, 3]).any(1).mean()

    assert distances.precision(generated, real) == covered(generated, real) < 1
    assert distances.recall(generated, real) == covered(real, generated)


def test_sets_are_compared_at_one_size_and_the_real_mix_of_grades():
    """A perfect generator scores 0, though it made as many of the rare grade as of the common one."""
    real = [np.full((count, 2), float(grade)) for grade, count in enumerate([80, 20, 4])]
    generated = [np.full((40, 2), float(grade)) for grade in range(3)]
    scores = quality_scores("dinov2", generated, real, most=40)
    assert (scores["compared_images"], scores["compared_images/grade_1"]) == (40 + 10 + 2, 20)
    assert scores["fd_dinov2"] == pytest.approx(0, abs=1e-9)
    generated[2] += 1
    scores = quality_scores("dinov2", generated, real, most=40)
    assert [scores[f"fd_dinov2/grade_{grade}"] for grade in range(3)] == pytest.approx([0, 0, 2])
