"""What a stored result was made from, read from the store alone."""

from collections.abc import Iterable
from typing import Any

from search_spaces.stage_kinds import trains_a_generator
from study.workspace.stage import kind_of, of_kind
from study.workspace.store import Store


class Lineage:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._facts: dict[str, dict[str, Any]] = {}

    def facts(self, place: str) -> dict[str, Any]:
        """Without `reads`, which holds every image's grade. Raises Damaged."""
        if place not in self._facts:
            self._facts[place] = {name: own for name, own in self.store.facts(place).items() if name != "reads"}
        return self._facts[place]

    def behind(self, places: Iterable[str]) -> list[str]:
        """These results and all that they rest on, the nearest first."""
        found = list(dict.fromkeys(places))
        for place in found:
            inputs = dict.fromkeys(own for named in self.facts(place)["inputs"].values() for own in named)
            found += [own for own in inputs if own not in found]
        return found

    def trainings(self, places: Iterable[str]) -> list[str]:
        """The generators behind these results, the one that they draw from first."""
        return [place for place in self.behind(places) if trains_a_generator(kind_of(place))]

    def sequences(self, places: Iterable[str]) -> list[str]:
        """The levels of the sequences that these results read from that generator."""
        behind = self.behind(places)
        made = of_kind("sequences", behind)
        readers = (self.facts(place)["inputs"].get("sequences") for place in behind)
        return next(filter(None, readers), made[:1])
