"""The package as it is installed, and the manual's examples as they are printed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import study
from search_spaces.study_file import load_settings
from study.tracking.database import local_uri
from tests.cohorts import write_cohort
from tests.processes import ROOT, program, sets
from tests.tracked import assert_recorded

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)]


def succeeds(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_installed_outside_the_checkout_it_runs_beside_a_users_own_analysis_py(source, tmp_path):
    git, repository, pip = program("git"), tmp_path / "repository", [sys.executable, "-m", "pip"]
    for name in ("analysis", "cluster", "search_spaces", "study", "trainables"):
        shutil.copytree(ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, repository)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "git":
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "all"],
        ):
            succeeds(git, *words, cwd=repository)
        wanted = f"git+{repository.as_uri()}"
    else:
        succeeds(*pip, "wheel", *offline, "-w", tmp_path, repository)
        (wanted,) = tmp_path.glob("*.whl")
    # The new environment borrows this one's libraries, but not its link to the checkout.
    venv.create(home := tmp_path / "environment", symlinks=True)
    (next(home.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    succeeds(home / "bin/python", "-m", "pip", "install", "--ignore-installed", *offline, wanted)
    shutil.rmtree(repository)
    (folder := tmp_path / "étude of knées").mkdir()
    (folder / "analysis.py").write_text("raise SystemExit('shadowed')")
    changes = {} if source == "wheel" else {"splits.folds": 1, "search.trials": 1}
    environment = {name: own for name, own in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [home / "bin/study", "run", "smoke", "--json", *sets(changes)],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["params"]) == 5
    result = study.load("smoke", folder / "workspace")
    assert_recorded(result, local_uri(result.workspace))
    assert str(home) in succeeds(
        home / "bin/python", "-c", "import study; print(study.__file__)", cwd=home, env=environment
    )


@pytest.mark.parametrize("text", examples("yaml"))
def test_every_study_file_in_the_manual_loads(text, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    (tmp_path / "example.yaml").write_text(text)
    assert load_settings(tmp_path / "example.yaml", {"data.path": "phantom"}).name


@pytest.mark.slow
def test_the_manuals_commands_and_python_run(warm_ray, command, tmp_path):
    """On small models: where the README says to edit the file, this does."""
    written = write_cohort(Path("images"))
    shutil.copytree("images/1", "new-images")
    Path("external.csv").write_text("path,grade\n" + "".join(f"{file},{grade}\n" for file, _, grade in written))
    manual = [page for page in PAGES if page.stem not in ("performance", "measurements", "cluster")]
    lines = [shlex.split(line, comments=True) for block in examples("sh", manual) for line in block.splitlines()]
    commands = [words[1:] for words in lines if words[:1] == ["study"] and words[1] != "ui"]
    assert {words[0] for words in commands} >= {"init", "check", "run", "report", "predict", "export", "ablate", "gc"}
    for words in commands:
        code, _, errors = command(*words)
        assert code == 0, (words, errors)
        if words[0] == "init":
            small = {"splits": {"folds": 2}, "search": {"trials": 2, "space": {"sampling.guidance_scale": [1, 2]}}}
            data = {"path": "images", "patient_pattern": r"^p(\d+)_"}
            Path(words[-1]).write_text(json.dumps({"extends": "smoke", "data": data, **small}))
    names = {}
    for block in examples("python", manual):
        exec(block, names)
    assert len(names["result"].table()) == 2


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            file = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M) if anchor else []
            assert file.exists() and (
                not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            ), (page, target, anchor)
