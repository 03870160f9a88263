"""The patients that twins join, who must stay on one side of every split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from search_spaces.errors import InputError

LARGEST_SHARE = 0.2
"""A group with more of the images than this would be more than a part of five folds."""
FEWEST_REFUSED = 5


class TooManyTwins(InputError):
    """`thumbnails` are sets of twins from the group, for a sheet."""

    def __init__(self, message: str, thumbnails: Sequence[Sequence[bytes]] = ()) -> None:
        super().__init__(message)
        self.thumbnails = thumbnails


def join_patients(sharing: Iterable[Collection[str]], most: int | None) -> dict[str, str]:
    """For each patient who shares a picture with another, the first of all those that this joins.

    `sharing` holds the patients of each picture. With `most`, nothing joins more patients than that.
    """
    connected = DisjointSet()
    for patients in sharing:
        if len(patients) > 1 and (most is None or len(patients) <= most):
            first, *others = patients
            connected.add(first)
            for patient in others:
                connected.add(patient)
                connected.merge(first, patient)
    groups = [group for group in connected.subsets() if most is None or len(group) <= most]
    return {patient: first for group in groups for first in [min(group)] for patient in group}


def oversized_group(groups: Mapping[str, str], patients_of_images: Sequence[str]) -> set[str]:
    """The patients of a group that is too large to split around, or none."""
    members = defaultdict(set)
    for patient, group in groups.items():
        members[group].add(patient)
    images = Counter(groups[patient] for patient in patients_of_images if patient in groups)
    for group, count in images.most_common():
        if count > LARGEST_SHARE * len(patients_of_images) and len(members[group]) >= FEWEST_REFUSED:
            return members[group]
    return set()
