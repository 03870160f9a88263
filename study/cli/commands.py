"""The `study` command. Imports wait inside each command, so that the help and the quick commands are quick."""

import errno
import json
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

from search_spaces.errors import InputError, StudyFailed
from study.cli.arguments import Force, Json, Name, Sets, Study, WorkspacePath, Yes, agrees, named

app = typer.Typer(
    help="Find out whether synthetic disease progression improves a severity grader, and with which settings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"ordinal-study {version('ordinal-study')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _answer(as_json: bool, content: Any, for_people: Callable[[], None]) -> None:
    if as_json:
        print(json.dumps(content, indent=1, allow_nan=False))
    else:
        for_people()


def _working() -> AbstractContextManager[Any]:
    """Keep libraries off standard output, and let a scheduler's stop end the work as tidily as Ctrl-C does."""
    for stop in (signal.SIGTERM, signal.SIGINT):  # a shell starts background commands deaf to the second
        signal.signal(stop, signal.default_int_handler)
    return redirect_stdout(sys.stderr)


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="The preset to start from.")] = "cpu",
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("study.yaml"),
    plugins: Annotated[
        list[str] | None, typer.Option("--plugin", help="A plug-in to list, with its settings. May be repeated.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a commented study file."""
    from study.cli.template import study_file
    from study.workspace.outputs import explaining_write_errors

    text = study_file(preset, output.stem, plugins or [], output.parent)
    with explaining_write_errors(output, "Name another file with -o."), output.open("x", encoding="utf-8") as file:
        file.write(text)
    _answer(as_json, {"file": str(output)}, lambda: print(f"Wrote {output}. Edit it, then: study check {output}"))


@app.command()
def check(
    study: Study,
    workspace: WorkspacePath = None,
    sets: Sets = None,
    sheet: Annotated[
        Path | None, typer.Option(help="A PNG file for the sample of images. Unset: in the workspace.")
    ] = None,
    probe: Annotated[
        bool, typer.Option("--probe", help="Run a few steps of each stage, for memory and hours.")
    ] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Check the file and the data, and show the cohort, the folds and the planned work."""
    from study import api
    from study.cli import printing

    with _working():
        found = api.check(study, workspace, sets or (), sheet, probe, force)
    _answer(as_json, found, lambda: printing.print_check(found))


@app.command()
def fetch(study: Study, workspace: WorkspacePath = None, sets: Sets = None, as_json: Json = False) -> None:
    """Download the weights that a study needs, for nodes without internet."""
    from study import api

    folders = api.fetch(study, sets or ())
    lines = [f"{name}: {folder}" for name, folder in folders.items()] or ["This study needs no pretrained weights."]
    _answer(as_json, {"weights": folders}, lambda: print(*lines, sep="\n"))


@app.command()
def run(study: Study, workspace: WorkspacePath = None, sets: Sets = None, as_json: Json = False) -> None:
    """Run a study, or resume or extend it."""
    from study import api
    from study.cli import printing

    with _working():
        winner = api.run(study, workspace, sets or ()).best()
    _answer(as_json, winner.to_dict(), lambda: printing.print_best(winner))
    if not as_json:
        printing.print_next(winner, workspace)


@app.command("list")
def list_(workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Show every study of the workspace, with its state and its winner's test score."""
    from study.cli import printing
    from study.results.listing import list_studies
    from study.workspace.layout import Workspace

    opened = Workspace(workspace)
    studies = list_studies(opened)
    _answer(as_json, {"studies": studies}, lambda: printing.print_studies(studies, str(opened.root)))


@app.command()
def status(name: Name, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Show a study's progress, also while it runs."""
    from study import api
    from study.cli import printing

    found = api.load(named(name, workspace), workspace).status()
    _answer(as_json, found, lambda: printing.print_status(found))


@app.command()
def best(
    name: Name,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a study file that reproduces it.")
    ] = None,
    force: Force = False,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Show the winner beside the baseline."""
    from study import api
    from study.cli import printing

    winner = api.load(named(name, workspace), workspace).best()
    if output:
        winner.save(output, force)
    _answer(as_json, winner.to_dict(), lambda: printing.print_best(winner))
    if output:
        print(f"Wrote {output}.", file=sys.stderr)


@app.command()
def generate(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    step: Annotated[str, typer.Option(help="The interval between levels, 1/n of a grade.")] = "0.25",
    count: Annotated[int | None, typer.Option(help="Sequences to make. Unset: 4, or 1 with --image.")] = None,
    image: Annotated[Path | None, typer.Option(help="A real image to make milder and worse.")] = None,
    level: Annotated[float | None, typer.Option(help="That image's level, from 0. Unset: as graded.")] = None,
    arm: Annotated[str | None, typer.Option(help="Use this arm's generator, not the winner's.")] = None,
    fold: Annotated[int, typer.Option(help="The fold whose generator to use.")] = 0,
    seed: Annotated[int, typer.Option(help="Another seed gives other sequences.")] = 0,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Make progression sequences with the winner: images, a contact sheet and an animation."""
    from search_spaces.errors import did_you_mean
    from study import api
    from study.inference.generate import generate as write

    winner = api.load(named(name, workspace), workspace).best()
    if arm and arm not in winner.arms:
        raise InputError(f"The study has no arm {arm!r}. {did_you_mean(arm, winner.arms) if winner.arms else ''}")
    made = write(winner.arms[arm] if arm else winner, output, step, count, image, level, fold, seed)
    care = " They derive from real images: share them as you would those." if made["derived_from_real_images"] else ""
    text = f"Wrote {len(made['images'])} images, {made['sheet']} and {made['animation']}.{care}"
    _answer(as_json, made, lambda: print(text))


@app.command()
def ablate(
    name: Name,
    setting: Annotated[list[str] | None, typer.Option(help="Vary only this swept setting. May repeat.")] = None,
    repeats: Annotated[int, typer.Option(help="New seeds for the winner and the baseline.")] = 2,
    workspace: WorkspacePath = None,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Vary one setting at a time around the winner, on every fold, and repeat it with new seeds."""
    from study import api
    from study.cli import printing
    from study.report.ablation import ablation_tables

    with _working():
        result = api.ablate(named(name, workspace), workspace, setting or (), repeats, sets or ())
    assert result.ablation
    _answer(as_json, result.ablation.model_dump(), lambda: printing.print_tables(ablation_tables(result)))


@app.command()
def report(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("report"),
    against: Annotated[str | None, typer.Option(help="Another study on the same folds, to compare with.")] = None,
    derived_pictures: Annotated[
        bool, typer.Option("--derived-pictures", help="Include the pictures that are edited real images.")
    ] = False,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Write the report: one HTML page, with its tables and figures as files beside it."""
    from study import api

    other = api.load(named(against, workspace), workspace) if against else None
    page = api.load(named(name, workspace), workspace).report(output, other, derived_pictures)
    _answer(as_json, {"page": str(page)}, lambda: print(f"Wrote {page}, with tables/ and figures/ beside it."))


@app.command()
def predict(
    name: Name,
    paths: Annotated[list[Path], typer.Argument(help="Image files, folders or manifests.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A CSV file. Unset: standard output.")] = None,
    fold: Annotated[int | None, typer.Option(help="Use this fold's model, not the folds' ensemble.")] = None,
    score: Annotated[bool, typer.Option(help="Score images that lie in grade folders or have a grade column.")] = True,
    shared_ids: Annotated[
        Literal["same", "different"] | None,
        typer.Option(help="Whether patients whose ids the study has too are the same people."),
    ] = None,
    force: Force = False,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Grade images with the winner."""
    from study import api
    from study.cli import printing
    from study.inference.prediction import is_table_of_grades
    from study.workspace.outputs import require_replaceable

    if output and not force and output.resolve() in map(Path.resolve, paths):
        raise InputError(f"{output} is also an input. Name another file with -o, or add --force to replace it.")
    if output:
        require_replaceable(output, is_table_of_grades, force)  # now, and not after all the grading
    graded = api.predict(named(name, workspace), paths, workspace, fold, score, shared_ids)
    if output:
        graded.save(output, force)
    _answer(as_json, graded.to_dict(), lambda: print(f"Wrote {output}.\n" if output else graded.csv(), end=""))
    with redirect_stdout(sys.stdout if output and not as_json else sys.stderr):
        printing.print_graded(graded)


@app.command()
def export(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    configuration: Annotated[int | None, typer.Option(help="Any complete one's number. Unset: the winner.")] = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Write a configuration's models in MLflow's format, and diffusion models in diffusers' layout too."""
    from study import api

    result = api.load(named(name, workspace), workspace)
    with _working():
        entry = result.best() if configuration is None else result.configuration(configuration)
        written = entry.export(output)
    folders = {model: str(folder) for model, folder in written.items()}
    _answer(as_json, folders, lambda: print(f"Wrote {', '.join(folders.values())}."))


@app.command()
def ui(workspace: WorkspacePath = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow on the workspace, to this machine only."""
    from study.tracking.ui import serve
    from study.workspace.layout import Workspace

    serve(Workspace(workspace), port)


@app.command()
def delete(name: Name, yes: Yes = False, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Delete a study's records, and its runs and models in MLflow. Asks first."""
    from study.cli import printing
    from study.runner.deletion import delete_study
    from study.workspace.layout import Workspace

    def confirm(found: dict[str, Any]) -> bool:
        printing.print_to_delete(found)
        return agrees("Delete it?", yes)

    with _working():
        done = delete_study(named(name, workspace), Workspace(workspace), confirm)
    _answer(as_json, done, lambda: printing.print_deleted(done))


@app.command()
def gc(yes: Yes = False, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Free the stored results that no study needs. Asks first."""
    from study import api
    from study.cli import printing
    from study.formatting import size

    def confirm(found: dict[str, int]) -> bool:
        print(f"No study needs {printing.describe_stored(found)}.", file=sys.stderr)
        return agrees("Remove them?", yes)

    done = api.gc(workspace, confirm)
    text = f"Freed {size(done['freed_bytes'])}." if done["removed"] else "Nothing was removed."
    _answer(as_json, done, lambda: print(text))


def _fail(message: str, exit_code: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(exit_code)


def main() -> None:
    """Exit with 0 when done, 2 when the user's input is at fault, and 1 otherwise."""
    try:
        app(prog_name="study")
    except InputError as error:
        _fail(str(error), 2)
    except StudyFailed as error:
        _fail(str(error), 1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _fail("The disk is full. No finished result is harmed. Free some space, and run this again.", 1)
    except SystemExit as stop:
        if stop.code not in (128 + signal.SIGINT, signal.SIGTERM):  # typer's code, and Ray's while it starts
            raise
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(1)
