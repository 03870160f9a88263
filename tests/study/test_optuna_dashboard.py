"""The search as a stored Optuna study, and in optuna-dashboard."""

import optuna
import pytest
from playwright.sync_api import expect

import study
from tests.processes import BIN, free_port, program, running
from tests.study.test_browser import browser_page
from tests.study.test_inline import INLINE
from tests.study.test_tune import RACE, scored_so_that_the_fifth_is_behind

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("raced")
    scored_so_that_the_fifth_is_behind(workspace)
    return study.run("smoke", workspace, INLINE | RACE, quiet=True)


def test_storing_it_again_adds_only_what_is_new_and_replaces_what_has_changed(raced, tmp_path):
    url = f"sqlite:///{tmp_path}/optuna.db"
    earlier = study.load("smoke", raced.workspace.root)
    del earlier.configurations[4:]
    assert len(earlier.optuna(url).trials) == 2
    for storage in (url, tmp_path / "optuna.db"):
        raced.optuna(storage)
        trials = optuna.load_study(study_name="smoke", storage=url).trials
        assert [trial.state.name for trial in trials] == ["COMPLETE"] * 4 + ["PRUNED", "FAIL"]
        assert [list(trial.intermediate_values.values()) for trial in trials] == [
            trial.values("qwk") for trial in raced.searched
        ]
    earlier.searched[0].scores[0]["qwk"] = 0.5
    assert earlier.optuna(url).trials[0].intermediate_values[0] == 0.5
    assert optuna.get_all_study_names(url) == ["smoke"]


def test_another_study_of_that_name_is_left_alone(raced, tmp_path):
    url = f"sqlite:///{tmp_path}/optuna.db"
    optuna.create_study(study_name="smoke", storage=url).optimize(lambda trial: 1, n_trials=1)
    with pytest.raises(study.InputError, match="another Optuna study"):
        raced.optuna(url)
    assert optuna.load_study(study_name="smoke", storage=url).best_value == 1
    with pytest.raises(study.InputError, match="cannot be opened"):
        raced.optuna(tmp_path / "absent/optuna.db")


def test_optuna_dashboard_shows_the_trials_their_folds_and_the_pruned_one(raced, tmp_path):
    url = f"sqlite:///{tmp_path}/optuna.db"
    raced.optuna(url)
    port = free_port()
    address = f"http://127.0.0.1:{port}/"
    words = [program("optuna-dashboard", BIN), url, "--host", "127.0.0.1", "--port", port]
    with running(words, tmp_path / "log", port), browser_page((address, "blob:")) as (page, _, _):
        page.goto(address)
        page.get_by_text("smoke").first.click()
        plot = page.locator("[id^='graph-intermediate-values']")
        expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
        drawn = [line for line in plot.evaluate("plot => plot.data.map(line => line.y)") if line]
        assert drawn == [trial.values("qwk") for trial in raced.searched[:5]]
        page.screenshot(path=tmp_path / "history.png", full_page=True)
        page.goto(f"{page.url.rstrip('/')}/trials")
        for state, count in {"Complete": 4, "Pruned": 1, "Fail": 1}.items():
            expect(page.get_by_role("listitem").filter(has_text=state)).to_have_count(count)
