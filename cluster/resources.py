"""What a stage asks of the cluster, and how many of them fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from search_spaces.errors import InputError
from search_spaces.resources import Resources

# For `workers: auto`, the trainings of a kind that one fold has under way, where that is more than one. Two of the five
# swept settings are diffusion's own, so several such models train side by side.
SIDE_BY_SIDE = {"diffusion": 2}


class Node(NamedTuple):
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    """What a stage asks of the cluster: a number of workers, each with `cpus` and `gpus`."""

    cpus: int
    gpus: float
    workers: int = 1

    def slots(self, nodes: Sequence[Node]) -> int:
        """Count the workers that fit at once. A worker spans no two nodes, and a share of a GPU no two cards."""
        by_cores = [int(node.cpus // self.cpus) for node in nodes]
        by_cards = [int(node.gpus) * int(1 / self.gpus + 1e-9) for node in nodes] if self.gpus else by_cores
        return sum(map(min, by_cores, by_cards))

    def fits(self, nodes: Sequence[Node]) -> bool:
        return self.slots(nodes) >= self.workers

    def load(self, nodes: Sequence[Node]) -> float:
        """Return the share of the cluster that it takes."""
        return self.workers / max(self.slots(nodes), self.workers)

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def __str__(self) -> str:
        each = f"{self.cpus} CPUs and {self.gpus:g} GPUs"
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"

    def refusal(self, kind: str, nodes: Sequence[Node], limit: str = "") -> InputError:
        shapes = [f"{count} with {node.cpus:g} CPUs and {node.gpus:g} GPUs" for node, count in Counter(nodes).items()]
        return InputError(
            f"resources: a {kind} stage needs {self}, but Ray's nodes are {', '.join(shapes)}{limit}. Ask for less, "
            "or add nodes."
        )


@dataclass(frozen=True)
class Provision:
    """A study's `resources` on one cluster."""

    resources: Resources
    folds: int
    has_gpus: bool

    def allocation(self, kind: str, runs_a_model: bool, batch_size: int, nodes: Sequence[Node]) -> Allocation:
        """Decide what a stage gets. `workers: auto` is the most that fit and that share the batch evenly."""
        needs = self.resources.of(kind)
        assert needs.cpus and needs.workers
        gpus_for_a_model = float(self.has_gpus) if needs.gpus is None else needs.gpus
        gpus = gpus_for_a_model if runs_a_model else 0
        if needs.workers != "auto":
            return Allocation(needs.cpus, gpus, needs.workers)
        room = Allocation(needs.cpus, gpus).slots(nodes) // (self.folds * SIDE_BY_SIDE.get(kind, 1))
        most_workers = max(1, min(room, batch_size))
        workers = max(count for count in range(1, most_workers + 1) if batch_size % count == 0)
        return Allocation(needs.cpus, gpus, workers)
