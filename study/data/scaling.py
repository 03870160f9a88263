"""Find the one range of values that a cohort's 12- and 16-bit images are scaled by."""

from collections.abc import Sequence

import numpy as np

from search_spaces.errors import InputError, listing
from study.data.cohort import Row
from trainables.value_range import ValueRange, power_of_two_range

FEWEST_GREY_LEVELS = 16
MOST_ODD_IMAGES = 0.01


def find_value_range(rows: Sequence[Row], training_rows: Sequence[Row]) -> ValueRange:
    """Return the power-of-two range that holds the `training_rows`, but for a few odd ones.

    It is `auto` if none of them has more than 8 bits.

    Raises InputError if it would leave more than a few of all the `rows` almost blank.
    """
    deep_training_images = [row.inspection for row in training_rows if row.inspection.is_deep]
    if not deep_training_images:
        return "auto"
    low = np.quantile([image.low for image in deep_training_images], MOST_ODD_IMAGES, method="lower")
    high = np.quantile([image.high for image in deep_training_images], 1 - MOST_ODD_IMAGES, method="higher")
    black, white = power_of_two_range(float(low), float(high))

    def is_washed_out(row: Row) -> bool:
        darkest, brightest = np.clip([row.inspection.low, row.inspection.high], black, white)
        grey_levels = (brightest - darkest) / (white - black) * 256
        is_clipped = row.inspection.high > white + (white - black)
        return is_clipped or grey_levels < FEWEST_GREY_LEVELS

    deep_rows = [row for row in rows if row.inspection.is_deep and row.inspection.high > row.inspection.low]
    washed_out = list(filter(is_washed_out, deep_rows))
    if len(washed_out) > MOST_ODD_IMAGES * len(deep_rows):
        examples = [f"{row}: {row.inspection.low:g} to {row.inspection.high:g}" for row in washed_out]
        raise InputError(
            f"The images of more than 8 bits share no scale: from {black:g} to {white:g}, {len(washed_out)} of them "
            "would be almost blank or mostly white. Set data.value_range to the values of black and white, such as "
            f"[0, 4096], or to stretch if brightness means nothing:{listing(examples, 5)}"
        )
    return black, white
