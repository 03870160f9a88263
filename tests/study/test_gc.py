"""`study gc` deletes only results that were written as such, and only those that no study can need."""

import shutil

import pytest

import study
from search_spaces.defaults import defaults_of_0_2_0
from study.workspace import files
from study.workspace.layout import Workspace
from study.workspace.records import StudyRecord
from study.workspace.stage import Stage

NEEDED = Stage("pack", {"part": "needed"})
UNNEEDED = Stage("regressor", {})


@pytest.fixture
def workspace(request, tmp_path):
    """Two results, and the study `knees`, which has claimed one."""
    is_on_s3 = getattr(request, "param", None) == "s3"
    workspace = Workspace(request.getfixturevalue("bucket") if is_on_s3 else tmp_path / "workspace")
    workspace.create()
    folder = workspace.study("knees")
    for stage in (NEEDED, UNNEEDED):
        with workspace.store.writing(stage, folder.scratch) as (out, _):
            (out / "content").write_text(stage.kind)
    cohort = {"grades": [], "preprocessing": {}, "images": 0, "patients": 0, "assignment": {}}
    record = StudyRecord(id="", settings={}, folds=1, split_is_fresh=True, defaults=defaults_of_0_2_0(), **cohort)
    folder.save_record(record)
    folder.revision(0).save_needs("images", [str(NEEDED)])
    return workspace


def collect(workspace):
    return study.gc(workspace.root, lambda _: True)


def stored(workspace):
    return files.sizes(workspace.store.root)


@pytest.mark.parametrize("workspace", ["folder", "s3"], indirect=True)
def test_the_users_files_are_kept_and_not_counted(workspace):
    ours = sum(files.sizes(workspace.store.root / str(UNNEEDED)).values())
    theirs = [
        "store/scans/patient-1/knee.png",
        "store/scans/knee.png",
        f"store/scans/{'a' * 24}/stage.json",
        f"store/regressor/{'b' * 24}/content",
        f"store/{UNNEEDED}/notes.txt",
        "studies/paper/revision-1/draft.json",
        "studies/list.json",
    ]
    for name in theirs:
        files.write_json(workspace.root / name, {"files": {}})
    facts = workspace.store.facts(UNNEEDED)
    for backup in (f"store/{UNNEEDED}-backup/stage.json", f"store/backup/{UNNEEDED.key}/stage.json"):
        files.write_json(workspace.root / backup, facts)
        theirs.append(backup)
    done = collect(workspace)
    assert (done["removed"], done["freed_bytes"]) == ([str(UNNEEDED)], ours)
    assert [name for name in theirs if not (workspace.root / name).exists()] == []
    assert list(files.sizes(workspace.store.root / str(UNNEEDED))) == ["notes.txt"]
    assert collect(workspace)["unneeded"] == {}


@pytest.mark.parametrize("linked", [str(UNNEEDED), "regressor"])
def test_nothing_is_deleted_through_a_link(workspace, tmp_path, linked):
    target = (workspace.store.root / linked).rename(tmp_path / "another workspace's")
    (workspace.store.root / linked).symlink_to(target)
    before = files.sizes(target)
    assert collect(workspace)["removed"] == [] and files.sizes(target) == before


def test_a_store_that_may_be_shared_through_a_link_is_refused(workspace, tmp_path):
    other = Workspace(tmp_path / "other")
    other.create()
    other.store.root.symlink_to(workspace.store.root)
    before = stored(workspace)
    with pytest.raises(study.InputError, match="symbolic link"):
        collect(other)
    assert stored(workspace) == before


@pytest.mark.parametrize(
    "change",
    [
        lambda path: (path / "study.json").unlink(),
        lambda path: path.rename(path.with_name("knees (old)")),
        lambda path: (path / "revision-0").rename(path / "revision-1") and (path / "study.json").unlink(),
    ],
    ids=["study.json is lost", "renamed by hand", "study.json of a later revision is lost"],
)
def test_a_study_keeps_its_results_for_as_long_as_its_claims_are_there(workspace, change):
    change(workspace.study("knees").path)
    assert collect(workspace)["removed"] == [str(UNNEEDED)]
    assert workspace.store.stage_ids() == [str(NEEDED)]


@pytest.mark.parametrize(
    "change",
    [
        lambda path: (path / "revision-0/needs/images.json").unlink(),
        lambda path: (path / "revision-0/needs/images.json").write_text('["pa'),
        lambda path: [(path / name).unlink() for name in ("study.json", "revision-0/needs/images.json")],
        lambda path: shutil.rmtree(path) or path.symlink_to(path.parents[2] / "not mounted"),
    ],
    ids=["a claim is lost", "a claim is cut off", "with study.json too", "behind a dead link"],
)
def test_nothing_is_removed_if_what_a_study_needs_is_unknown(workspace, change):
    change(workspace.study("knees").path)
    before = stored(workspace)
    with pytest.raises(study.InputError, match="knees"):
        collect(workspace)
    assert stored(workspace) == before


def test_the_results_of_a_deleted_study_go_with_their_folders(workspace):
    shutil.rmtree(workspace.study("knees").path)
    assert collect(workspace)["removed"] == [str(NEEDED), str(UNNEEDED)]
    assert list(workspace.store.root.glob("*/*")) == []
