"""When a configuration is clearly behind, and what it would probably have scored."""

from collections.abc import Mapping, Sequence

import numpy as np

from analysis.cross_validation import pareto_set

Merits = Mapping[int, Sequence[float]]
"""For each fold that is scored, every objective's merit."""
FEWEST_COMPLETE = 3
DEVIATIONS = 1.64


class Race:
    def __init__(self, folds: int) -> None:
        self.folds, self.count = folds, 0
        self.leaders = np.empty((0, folds, 0))
        """The complete configurations that no other beats on every mean: with one objective, the best."""
        self._sum: np.ndarray | float = 0.0
        self._squares: np.ndarray | float = 0.0

    def add(self, complete: Merits) -> None:
        table = np.array([complete[fold] for fold in range(self.folds)])
        centred = table - table.mean(0)
        self.count, self._sum, self._squares = self.count + 1, self._sum + centred, self._squares + centred**2
        known = np.stack([*self.leaders, table])
        self.leaders = known[pareto_set(known.mean(1).tolist())]

    def estimate(self, own: Merits) -> list[float]:
        """The mean over all folds, allowing for how hard the folds are that it has."""
        hardness = np.asarray(self._sum)[list(own)] / self.count if self.count else 0
        return (np.array(list(own.values())) - hardness).mean(0).tolist()

    def is_behind(self, own: Merits) -> bool:
        """Whether on every objective one leader is ahead, on the same folds, by more than the other folds could undo.

        The margin is 1.64 s sqrt(2 (1/j - 1/k)) after j of k folds, where s is what is left of the complete
        configurations' scores when each one's mean and each fold's mean are taken out.
        """
        if self.count < FEWEST_COMPLETE or not 0 < len(own) < self.folds:
            return False
        residual = np.maximum(0, np.sum(self._squares - np.square(self._sum) / self.count, axis=0))
        noise = np.sqrt(residual / ((self.count - 1) * (self.folds - 1)))
        margin = DEVIATIONS * noise * np.sqrt(2 * (1 / len(own) - 1 / self.folds))
        gaps = (self.leaders[:, list(own)] - np.array(list(own.values()))).mean(1)
        return bool((gaps > margin).all(1).any())
