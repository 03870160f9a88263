"""What a stored result was made from, read from the store alone."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from search_spaces.stage_kinds import trains_a_generator
from study.workspace.stage import kind_of, of_kind
from study.workspace.store import Store


class Lineage:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._facts: dict[str, dict[str, Any]] = {}

    def facts(self, stage_id: str) -> dict[str, Any]:
        """Return a stage's facts without `reads`, which holds every image's grade. Raises Damaged."""
        if stage_id not in self._facts:
            facts = self.store.facts(stage_id)
            self._facts[stage_id] = {name: value for name, value in facts.items() if name != "reads"}
        return self._facts[stage_id]

    def behind(self, stage_ids: Iterable[str]) -> list[str]:
        """List these stages and all that they rest on, the nearest first."""
        found = list(dict.fromkeys(stage_ids))
        for stage_id in found:  # the list grows as it is read
            input_ids = dict.fromkeys(chain.from_iterable(self.facts(stage_id)["inputs"].values()))
            found += [input_id for input_id in input_ids if input_id not in found]
        return found

    def trainings(self, stage_ids: Iterable[str]) -> list[str]:
        """List the generators behind these stages, beginning with the one that they draw from."""
        return [stage_id for stage_id in self.behind(stage_ids) if trains_a_generator(kind_of(stage_id))]

    def sequences(self, stage_ids: Iterable[str]) -> list[str]:
        """List the stages that hold the levels of the sequences that these stages read from their generator."""
        ancestors = self.behind(stage_ids)
        for stage_id in ancestors:
            if sequence_ids := self.facts(stage_id)["inputs"].get("sequences"):
                return sequence_ids
        return of_kind("sequences", ancestors)[:1]
