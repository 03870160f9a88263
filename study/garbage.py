"""Stored results that no study needs."""

from collections.abc import Collection

from search_spaces.errors import InputError
from study.files import sizes
from study.workspace import Workspace


def unneeded(workspace: Workspace) -> dict[str, int]:
    """Their places, with their bytes."""
    stored = workspace.store.places()  # first: a study claims a result before it computes it
    needed = _needed(workspace)
    return {place: sum(sizes(workspace.store.root / place).values()) for place in stored if place not in needed}


def collect(workspace: Workspace, places: Collection[str]) -> list[str]:
    """Remove those that still no study needs. A study that claims one meanwhile waits, and then finds it gone."""
    with workspace.collecting():
        removed = sorted(set(places) - _needed(workspace))
        for place in removed:
            workspace.store.remove(place)
    return removed


def _needed(workspace: Workspace) -> set[str]:
    needed: set[str] = set()
    for name in workspace.names():
        folder = workspace.study(name)
        (record, configurations), is_driven = folder.state(), folder.is_driven()
        assert record
        try:
            claims = folder.revision(record.revision).needs()
            # A driver that has just begun a new revision has yet to claim what still holds from the last.
            earlier = folder.revision(record.revision - 1).needs() if is_driven else {}
        except ValueError:
            claims = earlier = {}
        askers = {str(own.number) for own in configurations} | {"images"}
        askers |= {"conclusion"} if folder.revision(record.revision).conclusion() else set()
        if askers - set(claims) - set(earlier) and (configurations or not is_driven):
            raise InputError(
                f"The study {name!r} has not recorded all that it needs, so nothing can safely be removed. Run it once "
                f"more, which trains nothing if it is finished, or delete {folder.path} if it is no longer wanted."
            )
        needed.update(*claims.values(), *earlier.values())
    return needed
