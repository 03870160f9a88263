"""Group the patients that twins join, who must stay on one side of every split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from search_spaces.errors import InputError

LARGEST_SHARE = 0.2
"""A group with more of the images than this would be more than a part of five folds."""
FEWEST_REFUSED = 5


class TooManyTwins(InputError):
    """Twins join too many patients to split around. `thumbnails` are sets of twins from that group, for a sheet."""

    def __init__(self, message: str, thumbnails: Sequence[Sequence[bytes]] = ()) -> None:
        super().__init__(message)
        self.thumbnails = thumbnails


def join_patients(sharing: Iterable[Collection[str]]) -> dict[str, str]:
    """Map each patient who shares a picture with another to the first patient of the group that this forms.

    `sharing` holds the patients of each picture.
    """
    connected = DisjointSet()
    for patients in sharing:
        if len(patients) > 1:
            first, *others = patients
            connected.add(first)
            for patient in others:
                connected.add(patient)
                connected.merge(first, patient)
    groups: dict[str, str] = {}
    for members in connected.subsets():
        groups |= dict.fromkeys(members, min(members))
    return groups


def oversized_group(groups: Mapping[str, str], patients_of_images: Sequence[str], allowed: int | None) -> set[str]:
    """Return the patients of a group that is too large to split around, or an empty set.

    A group with no more patients than are `allowed` is never too large.
    """
    fewest_refused = max(FEWEST_REFUSED, (allowed or 0) + 1)
    members = defaultdict(set)
    for patient, group in groups.items():
        members[group].add(patient)
    image_counts = Counter(groups[patient] for patient in patients_of_images if patient in groups)
    for group, count in image_counts.most_common():
        if count > LARGEST_SHARE * len(patients_of_images) and len(members[group]) >= fewest_refused:
            return members[group]
    return set()
