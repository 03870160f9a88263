"""Pictures of stored sequences."""

from collections.abc import Sequence
from pathlib import Path

from analysis.pictures import contact_sheet, save_synthetic
from search_spaces.components import GeneratorSpec
from search_spaces.registry import COMPONENTS
from study.workspace.arrays import open_sequences
from study.workspace.stage import kind_of
from study.workspace.store import Store, Stored

SHOWN = 6


def is_derived(source: str) -> bool:
    """True if this generator's images are real ones, slightly changed. An unknown generator's are taken to be."""
    spec, _ = COMPONENTS.get(source, (None, None))
    return not isinstance(spec, GeneratorSpec) or spec.edits_real_images


def source_of(store: Store, sequences: Stored) -> str:
    """Name the generator that made them."""
    return kind_of(store.facts(sequences)["inputs"]["generator"][0])


def save_sequence_sheet(store: Store, stages: Sequence[Stored], file: Path) -> None:
    """Write the first sequences, as they came: nothing is picked for its looks."""
    sequences = open_sequences(store, stages)
    source = source_of(store, stages[0])
    title = f"Synthetic sequences by {source}: one per row, by requested level"
    save_synthetic(contact_sheet(sequences[:SHOWN], list(sequences.levels), title), file, is_derived(source))
