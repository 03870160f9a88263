"""Images that were generated elsewhere feed the grader, through `augmentation.source: folder`."""

import numpy as np
import pytest
from PIL import Image

import study

STUDY = {
    "extends": "smoke",
    "splits": {"folds": 1},
    "evaluation": {"metrics": []},
    "resources": {"executor": "inline"},
    "tracking": {"enabled": False},
    "search": {"space": {}},
}


def settings(folder, use="ranking"):
    return STUDY | {"augmentation": {"source": "folder", "folder": str(folder), "use": use}}


def write(folder, names):
    """Write a distinct image under each name, whose brightness tells its place in the list."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((16, 16, 3), 10 * index, np.uint8)).save(folder / name)
    (folder / "patients.txt").write_text("# another hospital's\n")
    return folder


def sequences(levels=(0, 0.5, 1, 2, 3)):
    return [f"sequence-{number}-level-{level:.2f}.png" for number in range(2) for level in levels]


GRADED = [f"{grade}/{number}.png" for grade in range(4) for number in range(2)]


@pytest.mark.parametrize(
    ("names", "use", "described", "brightness"),
    [
        (sequences(), "ranking", {"folder_levels": [0, 0.5, 1, 2, 3]}, list(range(10))),
        (sequences(), "labelled", {"folder_grades": "01230123"}, [0, 2, 3, 4, 5, 7, 8, 9]),
        (GRADED, "ranking", {}, list(range(8))),
        (GRADED, "labelled", {}, list(range(8))),
    ],
)
def test_the_grader_learns_from_them(tmp_path, names, use, described, brightness):
    result = study.run(settings(write(tmp_path / "made", names), use), tmp_path / "workspace")
    best = result.best()
    store = result.workspace.store
    facts = store.facts(best.finalist.regressors[0])
    assert facts["reads"].items() >= (described | {"use": use}).items()
    packed = np.load(store.open(facts["inputs"]["folder"][0]) / "images.npy")[:, 0, 0, 0] // 10
    assert (packed.tolist() if described else sorted(packed)) == brightness
    if not described:
        assert facts["reads"]["folder_grades"] == "".join(str(index // 2) for index in packed)
    assert not np.array_equal(best.predictions()[0].severities, best.baseline.predictions()[0].severities)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (sequences()[:-1], "the sequence 1 in .* needs one image for each of the levels"),
        (sequences((1, 2, 3, 4)), r"They need each of \[0, 1, 2, 3\]"),
        ([*sequences(), "other.png"], "other.png lies among sequences"),
        (GRADED[:-2], "needs images in a folder for each of the grades"),
    ],
)
def test_an_incomplete_folder_is_refused(tmp_path, names, message):
    with pytest.raises(study.InputError, match=f"augmentation.folder: .*{message}"):
        study.check(settings(write(tmp_path / "made", names)), tmp_path / "workspace")


def test_images_that_were_learned_from_scored_patients_are_refused(tmp_path):
    made = write(tmp_path / "made-0", sequences())
    other_fold = study.check(STUDY | {"splits": {"folds": 2}}, tmp_path / "workspace")["folds"][1]
    (made / "patients.txt").write_text("\n".join(other_fold["train"]))
    with pytest.raises(study.InputError, match="learned from patients whom fold 0 validates or tests on"):
        study.check(settings(tmp_path / "made-{fold}") | {"splits": {"folds": 2}}, tmp_path / "workspace")


def test_the_source_and_the_folder_need_each_other(tmp_path):
    with pytest.raises(study.InputError, match=r"needs the path of your images in augmentation\.folder"):
        study.check(STUDY | {"augmentation": {"source": "folder"}}, tmp_path)
    with pytest.raises(study.InputError, match=r"augmentation\.folder would have no effect"):
        study.check(STUDY | {"augmentation": {"folder": str(tmp_path)}}, tmp_path)
