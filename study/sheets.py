"""Pictures of stored sequences."""

from collections.abc import Sequence

from PIL import Image

from analysis.pictures import contact_sheet
from study.stage import kind_of
from study.stages.job import open_sequences
from study.store import Store, Stored

SHOWN = 6


def is_derived(source: str) -> bool:
    """Whether this generator's images are real ones, slightly changed, as a csGAN's are."""
    return source != "diffusion"


def source_of(store: Store, sequences: Stored) -> str:
    """The kind of generator that made them."""
    return kind_of(store.facts(sequences)["inputs"]["generator"][0])


def sequence_sheet(store: Store, stages: Sequence[Stored]) -> Image.Image:
    """The first sequences, as they came: nothing is picked for its looks."""
    sequences = open_sequences(store, stages)
    title = f"Synthetic sequences by {source_of(store, stages[0])}: one per row, by requested level"
    return contact_sheet(sequences[:SHOWN], list(sequences.levels), title)
