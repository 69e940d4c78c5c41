"""Assembles the `userfold` command, and turns failures into messages and exit statuses."""

import io
import sys

import typer

from ..core.errors import Failure, InputError
from . import cluster, federate, local, models, runs, schedule, verify

app = typer.Typer(
    help="Retrain PyTorch models on per-user data, on a laptop or on Kubeflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)
for command in (local.demo, local.init, local.run, local.predict):
    app.command(rich_help_panel="On this machine")(command)
app.add_typer(models.app, name="models", rich_help_panel="In the store")
app.add_typer(runs.app, name="runs", rich_help_panel="In the store")
app.command(rich_help_panel="In the store")(runs.gc)
app.command("compile", rich_help_panel="On a cluster")(cluster.compile_command)
for command in (cluster.doctor, verify.verify, cluster.upload, cluster.submit):
    app.command(rich_help_panel="On a cluster")(command)
app.add_typer(schedule.app, name="schedule", rich_help_panel="On a cluster")
app.add_typer(federate.app, name="federate", rich_help_panel="Across sites")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack some characters
    try:
        app()
    except (Failure, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_exit_status(error))


def _exit_status(error: Failure | OSError) -> int:
    if isinstance(error, Failure):
        return error.exit_status
    if isinstance(error, PermissionError | IsADirectoryError | FileExistsError):
        return InputError.exit_status  # the user gave a wrong path
    return Failure.exit_status
