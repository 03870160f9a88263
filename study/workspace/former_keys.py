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
from study.workspace.stage import Stage, key_of
from study.workspace.store import CHECKPOINT, Damaged, Store

FILE = "former-keys.json"
NO_LONGER_HASHED = {"diffusion": "micro_batch", "sequences": "batch_size"}
VERSION_THEN = 1


def former_keys(workspace: Workspace, claimed: Callable[[], Collection[str]]) -> dict[str, str]:
    """Map today's key of each such stage to the key under which its result is stored.

    Where several results differ only in those settings, a study keeps the one among the stage ids that it `claimed`.
    """
    stored_ids = former_ids(workspace)
    is_ambiguous = any(len(candidates) > 1 for candidates in stored_ids.values())
    preferred = claimed() if is_ambiguous else ()
    keys = {}
    for todays_key, candidates in stored_ids.items():
        chosen = next((stage_id for stage_id in candidates if stage_id in preferred), candidates[0])
        keys[todays_key] = chosen.partition("/")[2]
    return keys


def former_ids(workspace: Workspace) -> dict[str, list[str]]:
    """Map today's key of each such stage to the ids of its stored results. The store is scanned for them once."""
    file = workspace.root / FILE
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return read_json(file)
    stored_ids = _scan(workspace.store)
    with suppress(OSError):  # a read-only workspace is scanned each time
        if (workspace.root / MARKER).exists():
            write_json(file, stored_ids)
    return stored_ids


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
    def todays_key(stage_id: str) -> str:
        """A key has moved if the stage hashed one of those settings, or if the key of one of its inputs has moved."""
        kind, _, stored_key = stage_id.partition("/")
        try:
            facts = store.facts(stage_id)
        except Damaged:
            return stored_key
        input_keys = {name: list(map(todays_key, input_ids)) for name, input_ids in facts["inputs"].items()}
        key_has_moved = any(has_moved(input_id) for input_ids in facts["inputs"].values() for input_id in input_ids)
        if NO_LONGER_HASHED.get(kind) in facts["reads"].get("settings", {}):
            del facts["reads"]["settings"][NO_LONGER_HASHED[kind]]
            key_has_moved = True
        return key_of(kind, VERSION_THEN, facts["reads"], input_keys) if key_has_moved else stored_key

    def has_moved(stage_id: str) -> bool:
        return not stage_id.endswith(todays_key(stage_id))

    stored_ids = defaultdict(list)
    for stage_id in filter(has_moved, store.stage_ids()):
        stored_ids[todays_key(stage_id)].append(stage_id)
    return stored_ids
