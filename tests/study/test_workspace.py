"""Workspaces that are read-only, or whose folder holds a user's files under our names."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import study
from study.data.phantom import frames
from study.workspace.layout import Workspace
from tests.processes import program

COMMANDS = """
import json, sys
from study.cli.commands import main
codes = {}
for words in json.loads(sys.argv[1]):
    sys.argv = ["study", *words, "--workspace", "workspace"]
    try:
        main()
    except SystemExit as stop:
        codes[words[0]] = stop.code
print(json.dumps(codes))
"""


@pytest.mark.slow
def test_a_read_only_workspace_is_refused_by_commands_that_write_and_serves_the_others(smoke, tmp_path):
    root = shutil.copytree(smoke.workspace.root, tmp_path / "workspace", ignore=shutil.ignore_patterns("mlflow-art*"))
    frames(1, seed=5)[0].render(32).save(tmp_path / "image.png")
    writers = [["run", "smoke"], ["ablate", "smoke"], ["gc", "--yes"], ["ui"], ["delete", "smoke", "--yes"]]
    readers = [[name, "smoke"] for name in ("best", "status", "report", "check")]
    readers += [["predict", "smoke", "image.png"], ["export", "smoke", "-o", "models"], ["list"]]
    # In a user namespace of its own, root too is bound by permissions.
    unprivileged = [program("unshare"), "--user"] if os.geteuid() == 0 else []
    words = [*unprivileged, sys.executable, "-c", COMMANDS, json.dumps(writers + readers)]
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    try:
        done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    finally:
        subprocess.run(["chmod", "-R", "u+w", root], check=True)
    assert done.returncode == 0, done.stderr
    codes = json.loads(done.stdout.splitlines()[-1])
    assert codes == {words[0]: 2 for words in writers} | {words[0]: 0 for words in readers}, done.stderr
    assert done.stderr.count(f"{root} is read-only") == len(writers)


@pytest.mark.parametrize("text", ['{"projects": {}}', '{"format": "tabs"}', "[]", "// mine"])
def test_another_programs_workspace_json_is_named_as_such_and_kept(tmp_path, text):
    (tmp_path / "workspace.json").write_text(text)
    with pytest.raises(study.InputError, match="another program's"):
        Workspace(tmp_path).create()
    assert (tmp_path / "workspace.json").read_text() == text


def test_a_study_does_not_take_over_a_users_folder_of_its_name(warm_ray, tmp_path):
    (draft := tmp_path / "studies/smoke/work/draft.txt").parent.mkdir(parents=True)
    draft.write_text("mine")
    with pytest.raises(study.InputError, match="another name"):
        study.run("smoke", tmp_path, {"search.space": {}, "splits.folds": 1, "augmentation.source": "none"})
    assert draft.read_text() == "mine"
