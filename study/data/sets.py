"""Find the data's own training, validation and test sets, from its folders' names or a column of its manifest.

A name that is plain is taken. One that may mean a held-out set is refused, and never trained on without a word.
"""

import operator
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache, reduce
from pathlib import Path

from search_spaces.data import SetName
from search_spaces.errors import InputError, listing
from study.data.folders import LIMUC_BY_PATIENT
from study.data.rows import Listed, Side, plain

_VALIDATION = "val(id(ation)?)?|dev"
PLAIN_NAMES: dict[SetName, str] = {
    "train": f"train(ing)?([ _-]?(and[ _-]?)?({_VALIDATION}))?",
    "validation": _VALIDATION,
    "test": "test(ing)?",
}
HELD_OUT_WORD = re.compile(
    r"(test(s|ing)?|tst|ts|val|valid(ation|ate)?|dev|(hold|held)(out)?|ext|extern(al)?|eval(uation|uate)?|unseen"
    r"|reserved|blind(ed)?|independent)(sets?|data|images)?"
)
SPLIT_HEADINGS = ("set", "subset", "partition", "data split", "usage")
MOST_SETS = 12


class Sets:
    """This tells which set a name means, and remembers the names that it has met. `mapped` is `data.sets`."""

    def __init__(self, mapped: Mapping[str, SetName]) -> None:
        self.mapped = {plain(name.strip()): side for name, side in mapped.items()}
        self.met: set[str] = set()

    def side_of(self, name: str) -> Side:
        self.met.add(plain(name))
        return self.mapped.get(plain(name)) or plain_side(name)

    def require_all_met(self) -> None:
        """Raise InputError if `data.sets` has a name that the data does not use."""
        if unmet := sorted(self.mapped.keys() - self.met):
            raise InputError(f"data.sets: {unmet[0]!r} is no folder of the data, and no value of its split column.")

    def of_column(self, values: Collection[str], where: str) -> dict[str, Side]:
        """Return what each value of a split column means. An empty cell is no set, unless others say `train`."""
        sides = {value: self.side_of(value) for value in values}
        may_be_empty = "train" not in sides.values()
        unclear = sorted(value for value, side in sides.items() if side is None)
        if may_be_empty:
            unclear = [value for value in unclear if value]
        if unclear:
            raise _unclear_sets_error(f"{where} has values that are not train, validation or test", unclear)
        return sides

    def by_folders(self, images: Sequence[Listed], root: Path) -> list[Listed]:
        """Return the images of a folder, each in the set that the folders above its grade's put it in."""
        grade_folders = {image.file.parent for image in images}
        names_above = {folder: folder.relative_to(root).parts[:-1] for folder in grade_folders}
        subfolders = defaultdict(set)
        for names in names_above.values():
            for depth, name in enumerate(names):
                subfolders[names[:depth]].add(name)
        has_training_set = {parent: "train" in map(plain_side, names) for parent, names in subfolders.items()}
        sides = {}
        unclear = set()
        for folder, names in names_above.items():
            sides[folder] = _most_held_out([self.side_of(name) for name in names])
            for depth, name in enumerate(names):
                is_named_below = any(map(self.side_of, names[depth:]))
                is_beside_training_set = has_training_set[names[:depth]] and name != LIMUC_BY_PATIENT
                is_suspect = may_be_held_out(name) or is_beside_training_set
                if is_suspect and not is_named_below and sides[folder] != "test":
                    unclear.add(name)
        if unclear:
            raise _unclear_sets_error(f"{root} has folders that may be held-out sets", sorted(unclear))
        return [replace(image, side=sides[image.file.parent]) for image in images]

    def by_listed_folders(self, images: Sequence[Listed], manifest: Path) -> list[Listed]:
        """Return the images of a manifest without a split column, each in the set that `data.sets` gives its folder.

        A manifest may join sets on purpose, so no folder's name is taken unasked.
        """
        folders = {image.file.parent for image in images}
        # Names are counted, so that the second `test` of /data/test/test sets it apart from /data/test/train.
        name_counts = {folder: Counter(Path(os.path.normpath(folder)).parts) for folder in folders}
        shared: Counter[str] = reduce(operator.and_, name_counts.values()) if folders else Counter()
        sides = {}
        unclear: set[str] = set()
        for folder in folders:
            names = list(name_counts[folder] - shared)
            self.met.update(map(plain, names))
            sides[folder] = _most_held_out([self.mapped.get(plain(name)) for name in names])
            if sides[folder] is None:
                unclear.update(name for name in names if may_be_held_out(name) and plain_side(name) != "train")
        if unclear:
            cause = f"{manifest} has no split column, but lists images in folders that may be held-out sets"
            raise _unclear_sets_error(cause, sorted(unclear))
        return [replace(image, side=sides[image.file.parent]) for image in images]


def find_split_column(columns: Mapping[str, Collection[str]], manifest: Path) -> str | None:
    """Of a manifest's other columns, each with its values, find the one that plainly gives the sets.

    Raises InputError if one may do so, and it is not plain.
    """

    def may_give_sets(heading: str, values: Collection[str]) -> bool:
        if not 1 < len(values) <= MOST_SETS:
            return False
        is_a_flag = len(values) == 2 and (may_be_held_out(heading) or "train" in _words(heading))
        names_a_set = any(plain_side(value) or may_be_held_out(value) for value in values)
        return heading in SPLIT_HEADINGS or is_a_flag or names_a_set

    suspects = [heading for heading, values in columns.items() if may_give_sets(heading, values)]
    if not suspects:
        return None
    values = columns[suspects[0]]
    if len(suspects) == 1 and all(map(plain_side, values)):
        return suspects[0]
    raise InputError(
        f"{manifest}: the column {suspects[0]!r}, with {', '.join(map(repr, sorted(values)))}, may mark a held-out "
        f"set. If so, set data.columns.split: {suspects[0]}. If not, set data.columns.split: null."
    )


@lru_cache(maxsize=1024)
def plain_side(name: str) -> Side:
    """Return the set that a name such as `train`, `val_set` or `Testing` plainly means, if any."""
    ending = "([ _-]?(sets?|data|images))?"
    for side, words in PLAIN_NAMES.items():
        if re.fullmatch(f"({words}){ending}", name, re.IGNORECASE):
            return side
    return None


@lru_cache(maxsize=1024)
def may_be_held_out(name: str) -> bool:
    """Tell whether a name is like `holdout`, `external_test`, `test2`, `imagesTs` or a mistyped `valdation`."""
    words = _words(name)
    is_mistyped = any(get_close_matches(word, ["validation", "evaluation"], cutoff=0.9) for word in words)
    return is_mistyped or "tset" in words or any(map(HELD_OUT_WORD.fullmatch, words))


def _words(name: str) -> list[str]:
    """Split a name into lower-case words, at capitals too: `imagesTs` gives `images` and `ts`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", unicodedata.normalize("NFKC", name))
    return [word.lower() for word in words]


def _most_held_out(sides: Collection[Side]) -> Side:
    """Return the most held out of these sets: test before validation, and validation before training."""
    return next((side for side in reversed(PLAIN_NAMES) if side in sides), None)


def _unclear_sets_error(cause: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{cause}. Say whether each is train, validation or test, as in data.sets: {{{names[0]!r}: test}}:"
        f"{listing(list(map(repr, names)))}"
    )
