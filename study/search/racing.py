"""When a configuration is clearly behind, and what it would probably have scored."""

from collections.abc import Mapping, Sequence

import numpy as np

from analysis.cross_validation import pareto_set

Merits = Mapping[int, Sequence[float]]
"""For each fold that is scored, every objective's merit."""
FEWEST_COMPLETE = 3
DEVIATIONS = 1.64


class Race:
    """Compares a running trial with the complete ones, on the folds that it has."""

    def __init__(self, folds: int) -> None:
        self.folds = folds
        self.count = 0
        self.leaders = np.empty((0, folds, 0))
        """The complete configurations that no other beats on every mean: with one objective, the best."""
        self._sum: np.ndarray | float = 0.0
        self._squares: np.ndarray | float = 0.0

    def add(self, complete: Merits) -> None:
        """Enter a configuration that has a score for every fold."""
        table = np.array([complete[fold] for fold in range(self.folds)])
        centred = table - table.mean(0)
        self.count += 1
        self._sum = self._sum + centred
        self._squares = self._squares + centred**2
        known = np.stack([*self.leaders, table])
        self.leaders = known[pareto_set(known.mean(1).tolist())]

    def estimate(self, merits: Merits) -> list[float]:
        """Estimate the mean over all folds, allowing for how hard the scored folds are."""
        hardness = np.asarray(self._sum)[list(merits)] / self.count if self.count else 0
        return (np.array(list(merits.values())) - hardness).mean(0).tolist()

    def is_behind(self, merits: Merits) -> bool:
        """Return whether one leader is ahead on every objective, on the same folds, by more than the rest could undo.

        The margin is 1.64 s sqrt(2 (1/j - 1/k)) after j of k folds, where s is what is left of the complete
        configurations' scores when each one's mean and each fold's mean are taken out.
        """
        if self.count < FEWEST_COMPLETE or not 0 < len(merits) < self.folds:
            return False
        residual = np.maximum(0, np.sum(self._squares - np.square(self._sum) / self.count, axis=0))
        noise = np.sqrt(residual / ((self.count - 1) * (self.folds - 1)))
        margin = DEVIATIONS * noise * np.sqrt(2 * (1 / len(merits) - 1 / self.folds))
        gaps = (self.leaders[:, list(merits)] - np.array(list(merits.values()))).mean(1)
        return bool((gaps > margin).all(1).any())
