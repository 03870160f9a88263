"""Stored results that no study needs."""

from collections.abc import Collection
from pathlib import Path

from search_spaces.errors import InputError
from study.workspace.former_keys import former_ids
from study.workspace.layout import StudyFolder, Workspace


def unneeded(workspace: Workspace) -> dict[str, int]:
    """Return the bytes that each such result would free, by stage id.

    Raises InputError if it cannot be known which results are needed.
    """
    workspace.require_writable()
    store = workspace.store
    if isinstance(store.root, Path) and store.root.is_symlink():
        raise InputError(
            f"{store.root} is a symbolic link, so studies in another workspace may need its results. To free any, put "
            "the folder itself in the link's place."
        )
    stored = store.stage_ids()  # first: a study claims a result before it computes it
    needed = _needed(workspace)
    removable = {stage_id: store.removable(stage_id) for stage_id in stored if stage_id not in needed}
    return {stage_id: sum(sizes.values()) for stage_id, sizes in removable.items() if sizes}


def collect(workspace: Workspace, stage_ids: Collection[str]) -> list[str]:
    """Remove those results that are still unneeded. A study that claims one meanwhile waits, and finds it gone."""
    with workspace.collecting():
        removed = sorted(set(stage_ids) - _needed(workspace))
        for stage_id in removed:
            workspace.store.remove(stage_id)
    return removed


def _needed(workspace: Workspace) -> set[str]:
    needed = {stage_id for folder in workspace.study_folders() for stage_id in _needed_by(folder)}
    # Of results that now have one key, a study claims one, and a stored result below it may have read another.
    equivalents = [stage_ids for stage_ids in former_ids(workspace).values() if needed.intersection(stage_ids)]
    return needed.union(*equivalents)


def _needed_by(folder: StudyFolder) -> set[str]:
    """Return the stage ids that a study claimed. Raises InputError if a claim is lost, since it could name any."""
    record = folder.record()
    is_driven = folder.is_driven()
    suffixes = (path.name.removeprefix("revision-") for path in folder.path.glob("revision-*"))
    numbers = [int(suffix) for suffix in suffixes if suffix.isdecimal()]
    if record is None and not numbers:
        return set()  # it has not got as far as recording anything
    current = record.revision if record else max(numbers)
    if record is None:
        oldest = 0  # without study.json, any revision may be the one that counts
    elif is_driven:
        oldest = current - 1  # a driver that has just begun a revision has yet to claim what still holds from the last
    else:
        oldest = current
    try:
        claims = {number: folder.revision(number).needs() for number in numbers if number >= oldest}
    except ValueError:
        raise _lost_claims(folder) from None

    revision = folder.revision(current)
    configurations = revision.configurations()
    requesters = {"images", *(str(configuration.number) for configuration in configurations)}
    if revision.conclusion():
        requesters.add("conclusion")
    without_claim = requesters.difference(claims.get(current, {}))
    if is_driven:
        without_claim.difference_update(claims.get(current - 1, {}))
    is_starting = is_driven and not configurations
    if without_claim and not is_starting:
        raise _lost_claims(folder)
    return set().union(*(stage_ids for by_requester in claims.values() for stage_ids in by_requester.values()))


def _lost_claims(folder: StudyFolder) -> InputError:
    return InputError(
        f"The study in {folder.path} lacks a record of the results that it needs, or has a damaged one under needs/, "
        "so nothing can safely be removed. Delete any damaged record, and run the study again, which trains nothing if "
        "it is finished. Or remove it with `study delete`, if it is no longer wanted."
    )
