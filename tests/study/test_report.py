"""The report, ablation, prediction and export, as a user meets them."""

import csv
import html
import io
import json
import re
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn import metrics

import study
from study.data.phantom import frames
from study.workspace.arrays import digits
from study.workspace.files import read_json
from tests.cohorts import write_cohort
from tests.study.test_tracking import runs_of

pytestmark = pytest.mark.slow

HOSTILE = ["<b>Mayo (2+)", "=1+1", r"$\frac{a_b}$ & 50%", "@z"]
SMALL = {"splits.folds": 2, "search.space": {}, "evaluation.metrics": [], "augmentation.source": "real"}


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv", index_col=0)


@pytest.fixture(scope="module")
def hostile(warm_ray, tmp_path_factory):
    """A study on files, with names that a page, a spreadsheet or LaTeX would take for code."""
    root = tmp_path_factory.mktemp("hostile")
    written = write_cohort(root / "images")
    with (root / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("path", "patient", "grade"), *((f, f"p{who}", HOSTILE[g]) for f, who, g in written)]
        )
    arms = {"=2+2": {"set": {"regressor.steps": 3}}}
    overrides = SMALL | {"name": HOSTILE[0], "data.path": root / "list.csv", "data.grades": HOSTILE, "arms": arms}
    return study.run("smoke", root / "workspace", overrides, quiet=True), written


def test_the_reports_numbers_are_scikit_learns_mlflows_and_the_commands(smoke, command, tmp_path):
    where = ("--workspace", smoke.workspace.root)
    assert command("report", "smoke", "-o", "out", *where)[0] == 0
    printed = json.loads(command("best", "smoke", "--json", *where)[1])
    logged = runs_of(smoke)["study"][0].data.metrics
    means, folder, outputs = table(tmp_path / "out", "test-scores"), tmp_path / "out", []
    for stage_id in smoke.best().finalist.predictions:
        stored = smoke.workspace.store.root / stage_id
        truth = digits(read_json(stored / "stage.json")["reads"]["grades"])
        output = np.load(stored / "predictions.npy")
        outputs.append(np.rint(output).clip(0, 3))
    measures = {
        "qwk": lambda called: metrics.cohen_kappa_score(truth, called, weights="quadratic"),
        "f1": lambda called: metrics.f1_score(truth, called, average="macro"),
        "accuracy": lambda called: metrics.accuracy_score(truth, called),
    }
    for name, measure in measures.items():
        folds = list(map(measure, outputs))
        others = [means.loc["winner", name], table(folder, "scores").loc["winner"].get(f"test {name}", np.mean(folds))]
        assert [*others, printed["test"][name]["mean"], logged[f"winner_test_{name}"]] == pytest.approx(
            [np.mean(folds)] * 4
        )
        assert means.loc["winner", f"{name} sd"] == pytest.approx(np.std(folds, ddof=1))
        assert list(table(folder, "folds").loc["winner", name]) == pytest.approx(folds)
    confusion = sum(metrics.confusion_matrix(truth, called, labels=range(4)) for called in outputs)
    assert table(folder, "confusion").loc["winner"].iloc[:, 1:].to_numpy().tolist() == confusion.tolist()
    page = (folder / "index.html").read_text()
    assert (
        printed["verdict"] in page
        and f"{printed['test']['qwk']['mean']:.3f} ± {printed['test']['qwk']['sd']:.3f}" in page
    )
    assert "Audit: 0 patients and 0 images" in page and str(smoke.workspace.root) not in page
    figures = {file.stem for file in folder.glob("figures/*.pdf")}
    assert (
        figures
        == {file.stem for file in folder.glob("figures/*.png")}
        >= {"effects", "importance", "levels", "sequences-0"}
    )


def test_only_settings_that_varied_have_an_importance(smoke, tmp_path):
    result = study.load("smoke", smoke.workspace.root)
    for configuration in result.searched:
        configuration.params["diffusion.min_snr_gamma"] = 1
    result.report(tmp_path)
    shares = table(tmp_path, "importance")["importance"]
    assert "diffusion.min_snr_gamma" not in shares and shares.sum() == pytest.approx(1)


def test_two_swept_settings_of_one_name_both_stand_in_the_leaderboard(smoke, tmp_path):
    space = {"regressor.learning_rate": [0.02], "diffusion.learning_rate": [0.003], "sampling.steps": [2]}
    result = study.run("smoke", smoke.workspace.root, {"name": "namesakes", "search.space": space}, quiet=True)
    board = table(result.report(tmp_path).parent, "leaderboard").query("role == 'search'")
    assert board[["regressor.learning_rate", "diffusion.learning_rate", "steps"]].to_numpy().tolist() == [
        [0.02, 0.003, 2]
    ]


def test_a_report_replaces_an_earlier_one_but_no_other_file(hostile, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(study.InputError, match="would be overwritten"):
        hostile[0].report(tmp_path)
    (tmp_path / "index.html").unlink()
    hostile[0].report(tmp_path, against=hostile[0])
    (tmp_path / "tables/mine.csv").touch()
    hostile[0].report(tmp_path)
    assert (tmp_path / "tables/mine.csv").exists() and not (tmp_path / "tables/comparison.csv").exists()


def test_an_unfinished_study_has_a_report_with_no_test_score(smoke, tmp_path):
    shutil.copytree(smoke.workspace.root, tmp_path / "copy")
    (tmp_path / "copy/studies/smoke/revision-0/conclusion.json").unlink()
    page = study.load("smoke", tmp_path / "copy").report(tmp_path / "report").read_text()
    assert "not finished" in page and "leaderboard" in page and "test qwk" not in page


def test_only_studies_on_the_same_folds_are_compared(smoke, hostile):
    other = study.run(
        "smoke", smoke.workspace.root, {"name": "plain", "search.space": {}, "augmentation.source": "none"}
    )
    assert smoke.compare(other)["qwk"] == smoke.best().gains["qwk"]
    with pytest.raises(study.InputError, match="same folds"):
        smoke.compare(hostile[0])


def test_names_stay_text_in_the_page_the_tables_and_mlflow(hostile, tmp_path):
    result = hostile[0]
    page = result.report(tmp_path).read_text()
    assert "<b>" not in page and all(name in html.unescape(page) for name in HOSTILE)
    cells = {
        cell
        for file in tmp_path.glob("tables/*.csv")
        for row in csv.reader(io.StringIO(file.read_text()))
        for cell in row
    }
    assert {"'=1+1", "'=2+2", "'@z"} <= cells and not [cell for cell in cells if re.match(r"[=@+]|-\D", cell)]
    latex = (tmp_path / "tables/grades.tex").read_text()
    assert r"\textless{}b\textgreater{}Mayo (2+)" in latex and r"\$\textbackslash{}frac\{a\_b\}\$ \& 50\%" in latex
    (top,) = runs_of(result)["study"]
    assert (
        top.info.run_name == HOSTILE[0]
        and top.data.tags["study.regressor_alias"] == f"models:/{HOSTILE[0]}-regressor@best"
    )
    assert result.best().gains["qwk"]["confidence"] == 0.975


def test_predict_writes_a_row_per_image_and_scores_only_what_no_model_trained_on(hostile, command, tmp_path):
    result, written = hostile
    where = ("--workspace", result.workspace.root)
    tested = [image for image in written if result.record.assignment[f"p{image[1]}"] == "test"]
    found = json.loads(
        command("predict", result.name, result.settings.data.path, "--json", "-o", "graded.csv", *where)[1]
    )
    assert (found["trained_on"], found["evaluation"]["images"]) == (len(written) - len(tested), len(tested))
    graded = pd.read_csv("graded.csv", dtype=str).set_index("path").loc[[str(file) for file, _, _ in tested]]
    folds = result.best().predictions()
    assert sorted(graded["severity"].astype(float)) == pytest.approx(
        sorted(np.mean([f.severities for f in folds], 0)), abs=1e-4
    )
    assert set(graded["true_grade"]) == {HOSTILE[0], "'=1+1", HOSTILE[2], "'@z"}
    one = study.predict(result.name, result.settings.data.path, result.workspace.root, fold=1).evaluation
    assert one["scores"]["qwk"]["mean"] == pytest.approx(result.best().test["qwk"]["folds"][1])

    trained = next(file for file, *_ in written if (file, *_) not in tested)
    Image.open(trained).save(tmp_path / "copy.bmp")
    code, out, _ = command("predict", result.name, "copy.bmp", tested[0][0], *where)
    assert (code, list(pd.read_csv(io.StringIO(out))["trained_on"])) == (0, [True, False])
    for words in (["absent.png"], ["graded.csv", "-o", "graded.csv"], ["copy.bmp", "--fold", 7]):
        assert command("predict", result.name, *words, *where)[0] == 2


def test_predict_takes_grades_from_folders_that_are_named_after_them(smoke, tmp_path):
    for frame in frames(8, seed=9):
        (tmp_path / f"Mayo {frame.grade}").mkdir(exist_ok=True)
        frame.render(32).save(tmp_path / f"Mayo {frame.grade}/{frame.patient}_{frame.number}.png")
    graded = study.predict("smoke", tmp_path, smoke.workspace.root)
    expected = metrics.cohen_kappa_score(
        graded.table["true_grade"], graded.table["grade"], labels=list("0123"), weights="quadratic"
    )
    assert graded.evaluation["scores"]["qwk"]["mean"] == pytest.approx(expected)
    assert study.predict("smoke", tmp_path, smoke.workspace.root, score=False).evaluation is None


def test_ablation_varies_one_setting_on_every_fold_reuses_stages_and_repeats_with_new_seeds(
    warm_ray, command, tmp_path
):
    space = {"sampling.guidance_scale": [1, 2, 3], "augmentation.epsilon": [1, 0.5]}
    overrides = SMALL | {"augmentation.source": "diffusion", "diffusion.synthetic_ratio": 0, "search.space": space}
    first = study.run("smoke", overrides=overrides | {"search.trials": 1}, quiet=True)
    code, out, _ = command("ablate", "smoke", "--repeats", 1)
    result = study.load("smoke")
    assert code == 0 and "sampling.guidance_scale" in out
    varied = {(variation.setting, variation.value): variation.scores for variation in result.ablation.variations}
    assert list(varied) == [(name, value) for name, values in space.items() for value in values]
    assert (
        varied["sampling.guidance_scale", 2] == varied["augmentation.epsilon", 0.5] == first.best().finalist.validation
    )
    assert len({folds[1]["mae"] for folds in varied.values()}) == 4
    (repeat,) = result.ablation.repeats
    reseeded = study.run("smoke", overrides=overrides | {"name": "reseeded", "search.space": {}, "seed": 1}, quiet=True)
    assert (repeat.winner, repeat.baseline) == (reseeded.best().finalist.test, reseeded.best().baseline.finalist.test)
    assert result.folder.ledgers()[-1].kinds["diffusion"].computed == 2  # the repeat's, one for each fold
    assert (result.best().to_dict(), result.configurations) == (first.best().to_dict(), first.configurations)
    assert (result.report(tmp_path / "report").parent / "figures/ablation.pdf").exists()
    assert study.gc()["unneeded"] == {}
    assert command("ablate", "smoke", "--setting", "sampling.guidance")[0] == 2


def test_any_complete_configuration_is_exported_and_diffusers_loads_its_unet(smoke, command, tmp_path):
    from diffusers import UNet2DConditionModel

    number = next(searched.number for searched in smoke.searched if searched.params != smoke.best().params)
    where = ("--workspace", smoke.workspace.root)
    entry = smoke.configuration(number)
    assert command("export", "smoke", "--configuration", number, "-o", "models", *where)[0] == 0
    frames(1, seed=5)[0].render(32).save(image := tmp_path / "image.png")
    loaded = mlflow.pyfunc.load_model("models/regressor").predict(pd.DataFrame({"image": [image.read_bytes()]}))
    assert loaded["severity"][0] == pytest.approx(entry.regressor().predict(image)["severity"][0], abs=1e-5)
    assert loaded["severity"][0] != smoke.best().regressor().predict(image)["severity"][0]
    unet = UNet2DConditionModel.from_pretrained("models/diffusers/fold-2/unet")
    token = load_file("models/diffusers/fold-2/embeddings.safetensors")["grades"][1:3].mean(0, keepdim=True)
    noise = torch.randn(1, 48, 4, 4)
    ours = entry.generator(2).maker.sampler.denoiser
    expected = ours(noise, torch.tensor(500), torch.tensor([1.5]), torch.tensor([False]))
    torch.testing.assert_close(unet(noise, 500, token[:, None], token).sample, expected, atol=1e-4, rtol=1e-3)
    assert not [file for file in tmp_path.rglob("MLmodel") if str(smoke.workspace.root) in file.read_text()]
    assert command("export", "smoke", "--configuration", 99, "-o", "other", *where)[0] == 2
