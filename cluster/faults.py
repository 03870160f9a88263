"""Which faults of a stage are worth another attempt."""

from dataclasses import dataclass

from search_spaces.errors import InputError

CERTAIN = (FloatingPointError, InputError, MemoryError)
"""Another attempt on the same machines would meet these faults again."""
ATTEMPTS = 3
"""Give up after this many consecutive failures. Progress resets the count."""


@dataclass
class Attempts:
    """Counts the consecutive failures of one stage."""

    failures: int = 0
    furthest: float = 0

    def should_retry(self, error: BaseException, share_done: float) -> bool:
        """Count a failure that came after this share of the work, and say whether to try again."""
        self.failures = 1 if share_done > self.furthest else self.failures + 1
        self.furthest = max(self.furthest, share_done)
        return not isinstance(error, CERTAIN) and self.failures < ATTEMPTS
