"""The arguments and options that several commands share."""

import sys
from typing import Annotated

import typer

Study = Annotated[str, typer.Argument(help="A study file, or a preset such as smoke, demo, cpu or joint.")]
Name = Annotated[str, typer.Argument(help="The study's name, or its file.")]
WorkspacePath = Annotated[str | None, typer.Option("--workspace", help="Unset: $STUDY_WORKSPACE, or else ./workspace.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=YAML", help="Override a setting. May repeat.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file even if this command did not write it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def named(name_or_file: str, workspace: str | None) -> str:
    """Return the name of the study that a `Name` argument means."""
    from study.workspace.layout import Workspace
    from study.workspace.names import study_name

    return study_name(name_or_file, Workspace(workspace))


def agrees(question: str, yes: bool) -> bool:
    """Ask the user, unless `--yes` has answered already. No answer means no."""
    if yes:
        return True
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
