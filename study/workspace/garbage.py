"""Stored results that no study needs."""

from collections.abc import Collection
from pathlib import Path

from search_spaces.errors import InputError
from study.workspace.former_keys import former_ids
from study.workspace.layout import StudyFolder, Workspace


def unneeded(workspace: Workspace) -> dict[str, int]:
    """The bytes that each such result would free, by its place. Raises InputError if it cannot be known which."""
    workspace.require_writable()
    store = workspace.store
    if isinstance(store.root, Path) and store.root.is_symlink():
        raise InputError(
            f"{store.root} is a symbolic link, so studies in another workspace may need its results. To free any, put "
            "the folder itself in the link's place."
        )
    stored = store.stage_ids()  # first: a study claims a result before it computes it
    needed = _needed(workspace)
    removable = {place: store.removable(place) for place in stored if place not in needed}
    return {place: sum(sizes.values()) for place, sizes in removable.items() if sizes}


def collect(workspace: Workspace, places: Collection[str]) -> list[str]:
    """Remove those that still no study needs. A study that claims one meanwhile waits, and then finds it gone."""
    with workspace.collecting():
        removed = sorted(set(places) - _needed(workspace))
        for place in removed:
            workspace.store.remove(place)
    return removed


def _needed(workspace: Workspace) -> set[str]:
    needed = {place for folder in workspace.study_folders() for place in _needed_by(folder)}
    # Of results that now have one key, a study claims one, and a stored result below it may have read another.
    return needed.union(*(places for places in former_ids(workspace).values() if needed.intersection(places)))


def _needed_by(folder: StudyFolder) -> set[str]:
    """The places that a study has claimed. Raises InputError if a claim is lost, since it could have named any."""
    record = folder.record()
    is_driven = folder.is_driven()
    suffixes = (path.name.removeprefix("revision-") for path in folder.path.glob("revision-*"))
    numbers = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
    if record is None and not numbers:
        return set()  # it has not got as far as recording anything
    current = record.revision if record else max(numbers)
    # Without study.json, any revision may be the one that counts. A driver that has just begun a new revision has yet
    # to claim what still holds from the last.
    oldest = 0 if record is None else current - 1 if is_driven else current
    try:
        claims = {number: folder.revision(number).needs() for number in numbers if number >= oldest}
    except ValueError:
        raise _lost_claims(folder) from None

    revision = folder.revision(current)
    configurations = revision.configurations()
    requesters = {"images", *(str(configuration.number) for configuration in configurations)}
    if revision.conclusion():
        requesters.add("conclusion")
    requesters.difference_update(claims.get(current, {}), claims.get(current - 1, {}) if is_driven else {})
    is_starting = is_driven and not configurations
    if requesters and not is_starting:
        raise _lost_claims(folder)
    return {place for by_requester in claims.values() for places in by_requester.values() for place in places}


def _lost_claims(folder: StudyFolder) -> InputError:
    return InputError(
        f"The study in {folder.path} lacks a record of the results that it needs, or has a damaged one under needs/, "
        "so nothing can safely be removed. Delete any damaged record, and run the study again, which trains nothing if "
        "it is finished. Or delete its folder, if it is no longer wanted."
    )
