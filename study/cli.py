"""The `study` command. Imports wait inside each command, so that the help and the quick commands are quick."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from search_spaces.errors import InputError, StudyFailed

app = typer.Typer(
    help="Find out whether synthetic disease progression improves a severity grader, and with which settings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[str, typer.Argument(help="A study file, or a preset such as smoke, demo, cpu or joint.")]
Name = Annotated[str, typer.Argument(help="The study's name.")]
Place = Annotated[str | None, typer.Option("--workspace", help="Unset: $STUDY_WORKSPACE, or else ./workspace.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=YAML", help="Override a setting. May repeat.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def _answer(as_json: bool, content: Any, for_people: Callable[[], None]) -> None:
    if as_json:
        print(json.dumps(content, indent=1, allow_nan=False))
    else:
        for_people()


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="The preset to start from.")] = "cpu",
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("study.yaml"),
    as_json: Json = False,
) -> None:
    """Write a commented study file."""
    from study.template import study_file

    text = study_file(preset, output.stem)
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Name another file with -o.") from None
    _answer(as_json, {"file": str(output)}, lambda: print(f"Wrote {output}. Edit it, then: study check {output}"))


@app.command()
def check(study: Study, workspace: Place = None, sets: Sets = None, as_json: Json = False) -> None:
    """Check the file and the data, and show the cohort, the folds and the planned work."""
    from study import api, printing

    found = api.check(study, workspace, sets or ())
    _answer(as_json, found, lambda: printing.print_check(found))


@app.command()
def fetch(study: Study, workspace: Place = None, sets: Sets = None, as_json: Json = False) -> None:
    """Download the weights that a study needs, for nodes without internet."""
    from study import api

    folders = api.fetch(study, sets or ())
    lines = [f"{name}: {folder}" for name, folder in folders.items()] or ["This study needs no pretrained weights."]
    _answer(as_json, {"weights": folders}, lambda: print(*lines, sep="\n"))


@app.command()
def run(study: Study, workspace: Place = None, sets: Sets = None, as_json: Json = False) -> None:
    """Run a study, or resume or extend it."""
    from study import api, printing

    # A scheduler's stop ends the run as tidily as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with redirect_stdout(sys.stderr):
        winner = api.run(study, workspace, sets or ()).best()
    _answer(as_json, winner.to_dict(), lambda: printing.print_best(winner))
    if not as_json:
        printing.print_next(winner, workspace)


@app.command()
def status(name: Name, workspace: Place = None, as_json: Json = False) -> None:
    """Show a study's progress, also while it runs."""
    from study import api, printing

    found = api.load(name, workspace).status()
    _answer(as_json, found, lambda: printing.print_status(found))


@app.command()
def best(
    name: Name,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a study file that reproduces it.")
    ] = None,
    workspace: Place = None,
    as_json: Json = False,
) -> None:
    """Show the winner beside the baseline."""
    from study import api, printing

    winner = api.load(name, workspace).best()
    if output:
        winner.save(output)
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
    workspace: Place = None,
    as_json: Json = False,
) -> None:
    """Make progression sequences with the winner: images, a contact sheet and an animation."""
    from search_spaces.errors import did_you_mean
    from study import api
    from study.generate import generate as write

    winner = api.load(name, workspace).best()
    if arm and arm not in winner.arms:
        raise InputError(f"The study has no arm {arm!r}. {did_you_mean(arm, winner.arms) if winner.arms else ''}")
    made = write(winner.arms[arm] if arm else winner, output, step, count, image, level, fold, seed)
    care = " They derive from real images: share them as you would those." if made["derived_from_real_images"] else ""
    text = f"Wrote {len(made['images'])} images, {made['sheet']} and {made['animation']}.{care}"
    _answer(as_json, made, lambda: print(text))


@app.command()
def ui(workspace: Place = None, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow on the workspace, to this machine only."""
    from study.mlflow_runs import NO_TELEMETRY, local_uri
    from study.workspace import Workspace

    place = Workspace(workspace)
    if not (place.root / "mlflow.db").exists():
        raise InputError(f"{place.root} has no mlflow.db. Run a study first, or open the tracking server that it used.")
    print(f"Open http://127.0.0.1:{port} (Ctrl-C stops it).", flush=True)
    server = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", local_uri(place)]
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    os.chdir(place.root)
    os.execve(
        sys.executable,
        server + options,
        NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(os.environ),
    )


def main() -> None:
    """Exit with 0 when done, 2 when the user's input is at fault, and 1 otherwise."""
    try:
        app(prog_name="study")
    except (InputError, StudyFailed) as error:
        print(f"Error: {error}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as stop:
        if stop.code not in (128 + signal.SIGINT, signal.SIGTERM):  # typer's code for Ctrl-C, and Ray's for a stop
            raise
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(1)
