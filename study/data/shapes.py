"""Check that the images' shapes do not give the grade away, since padding and squeezing both let a model see them."""

import math
from collections import Counter

import numpy as np
from scipy import stats

from search_spaces.errors import InputError
from study.data.cohort import Cohort, Row
from trainables.preprocessing import Preprocessing

SHAPES_PER_DOUBLING = 8
FEWEST_OF_A_SHAPE = 3
LEAST_ASSOCIATION = 0.3
"""This is Cramér's V, which is 0 for a shape that says nothing of the grade and 1 for one that settles it."""
DRAWS_BY_CHANCE = 2000


def aspect_ratio(row: Row, preprocessing: Preprocessing) -> float:
    """Return the width over the height, after `data.crop`. The phantom's frames are square."""
    width, height = row.inspection.width, row.inspection.height
    if preprocessing.crop is not None:
        left, top, right, bottom = preprocessing.crop_box(width or 2**16, height or 2**16)
        width, height = right - left, bottom - top
    return width / height if width else 1


def require_uninformative_shapes(cohort: Cohort) -> None:
    """Raise InputError if shape is tied to grade strongly, and more than in any of 2,000 draws by chance."""
    # A patient's images often share a camera, so each patient counts once for a grade.
    cases = {(row.patient, row.grade): aspect_ratio(row, cohort.preprocessing) for row in cohort.rows}
    shapes = [round(SHAPES_PER_DOUBLING * math.log2(ratio)) for ratio in cases.values()]
    counts = Counter(shapes)
    # The rare shapes are pooled into one.
    usual_shapes = [shape if counts[shape] >= FEWEST_OF_A_SHAPE else math.inf for shape in shapes]
    table = stats.contingency.crosstab(usual_shapes, [grade for _, grade in cases]).count
    if min(table.shape) < 2 or stats.contingency.association(table) < LEAST_ASSOCIATION:
        return
    expected = stats.contingency.expected_freq(table)
    by_chance = stats.random_table(table.sum(1), table.sum(0), seed=0).rvs(DRAWS_BY_CHANCE)
    chi_squares = ((np.stack([table, *by_chance]) - expected) ** 2 / expected).sum((1, 2))
    observed_chi_square = chi_squares[0]
    if observed_chi_square > chi_squares[1:].max():
        medians = []
        for index, name in enumerate(cohort.grades):
            ratios = [ratio for (_, grade), ratio in cases.items() if grade == index]
            if ratios:
                medians.append(f"{np.median(ratios):.2f} in grade {name}")
        raise InputError(
            f"The images' shape alone predicts their grade: the median width over height is {', '.join(medians)}. A "
            "grader would learn that. Set data.aspect: crop to keep the central square of each or, if the shape is a "
            "true sign of the disease, data.shape_may_predict: true."
        )
