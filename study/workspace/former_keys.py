"""The one migration of keys. Release 0.2.0 hashed two settings that only fit memory, and today's keys leave them out.

No result is moved. A stage whose result 0.2.0 stored goes by the key that it has there, so every record that names it
stays as it is.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache

from study.workspace.files import Location, read_json, write_json
from study.workspace.layout import MARKER, Workspace
from study.workspace.stage import Stage, key_of, kind_of
from study.workspace.store import CHECKPOINT, Damaged, Store

FILE = "former-keys.json"
NO_LONGER_HASHED = {"diffusion": "micro_batch", "sequences": "batch_size"}
VERSION_THEN = 1


def former_keys(workspace: Workspace, claimed: Callable[[], Collection[str]]) -> dict[str, str]:
    """For today's key of each such stage, the key under which it is stored.

    Where several results differ only in those settings, a study keeps the one among its `claimed` places.
    """
    places = former_ids(workspace)
    preferred = claimed() if any(len(stored) > 1 for stored in places.values()) else ()
    chosen = {key: min(stored, key=lambda place: place not in preferred) for key, stored in places.items()}
    return {key: place.partition("/")[2] for key, place in chosen.items()}


def former_ids(workspace: Workspace) -> dict[str, list[str]]:
    """For today's key of each such stage, the places of its results. The store is scanned for them once."""
    file = workspace.root / FILE
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return read_json(file)
    places = _scan(workspace.store)
    with suppress(OSError):  # a read-only workspace is scanned each time
        if (workspace.root / MARKER).exists():
            write_json(file, places)
    return places


def adopt_checkpoints(stages: Iterable[Stage], scratch: Location) -> None:
    """Move the checkpoint of each diffusion training that 0.2.0 left unfinished to where its stage now looks."""
    for stage in stages:
        if stage.kind == "diffusion":
            settings = stage.reads["settings"] | {"micro_batch": stage.hints["memory"]["micro_batch"]}
            inputs = {name: [source.key for source in sources] for name, sources in stage.inputs.items()}
            former = scratch / key_of(stage.kind, VERSION_THEN, {**stage.reads, "settings": settings}, inputs)
            if former.name != stage.key and (former / CHECKPOINT).exists():
                (scratch / stage.key).mkdir(exist_ok=True)
                (former / CHECKPOINT).rename(scratch / stage.key / CHECKPOINT)  # type: ignore[arg-type]


def _scan(store: Store) -> dict[str, list[str]]:
    @cache
    def todays_key(place: str) -> str:
        with suppress(Damaged):
            facts, kind = store.facts(place), kind_of(place)
            inputs = {name: list(map(todays_key, places)) for name, places in facts["inputs"].items()}
            has_moved = any(not all(map(str.endswith, facts["inputs"][name], keys)) for name, keys in inputs.items())
            if NO_LONGER_HASHED.get(kind) in facts["reads"].get("settings", {}):
                del facts["reads"]["settings"][NO_LONGER_HASHED[kind]]
                has_moved = True
            if has_moved:
                return key_of(kind, VERSION_THEN, facts["reads"], inputs)
        return place.partition("/")[2]

    places = defaultdict(list)
    for place in store.stage_ids():
        if not place.endswith(todays_key(place)):
            places[todays_key(place)].append(place)
    return places
