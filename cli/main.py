"""Assembles the `userfold` command, and turns failures into messages and exit statuses."""

import io
import json
import sys
from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from ..core.errors import Failure, InputError, UnwantedOutcome
from ..core.parallel import limit_thread_pools
from ..core.signals import keep_freed_memory, limit_garbage_collection
from . import cluster, federate, local, models, runs, status, tune

app = typer.Typer(
    help="Retrain PyTorch models on per-user data, on a laptop or on Kubeflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)
for command in (
    local.demo,
    local.init,
    local.run,
    local.predict,
    local.score,
    local.serve,
    local.backtest,
    tune.tune,
):
    app.command(rich_help_panel="On this machine")(command)
app.command(rich_help_panel="In the store")(status.status)
app.add_typer(models.app, name="models", rich_help_panel="In the store")
app.add_typer(runs.app, name="runs", rich_help_panel="In the store")
app.command(rich_help_panel="In the store")(runs.gc)
app.command(rich_help_panel="In the store")(runs.forget)
app.command("compile", rich_help_panel="On a cluster")(cluster.compile_command)
for command in (cluster.doctor, cluster.verify, cluster.upload, cluster.submit):
    app.command(rich_help_panel="On a cluster")(command)
app.add_typer(cluster.schedule_app, name="schedule", rich_help_panel="On a cluster")
app.add_typer(federate.app, name="federate", rich_help_panel="Across sites")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"userfold {installed_version('userfold')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    limit_garbage_collection()
    limit_thread_pools()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack some characters
    try:
        app()
    except UnwantedOutcome as error:  # the result has been printed
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except (Failure, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        _print_json_error(str(error), error.run if isinstance(error, Failure) else None)
        sys.exit(_exit_status(error))
    except SystemExit as stop:
        if stop.code:
            _print_json_error(_describe_exit(stop))
        raise
    except Exception as error:
        _print_json_error(f"userfold crashed with {type(error).__name__}: {error}")
        raise


def _print_json_error(message: str, run: str | None = None) -> None:
    # The flag is looked up here, because the arguments themselves may be what is wrong.
    if "--json" in sys.argv[1:]:
        print(json.dumps({"run": run, "error": message}, indent=2))


def _describe_exit(stop: SystemExit) -> str:
    """Returns the message of the usage error for which Typer exited, if there was one."""
    format_message = getattr(stop.__context__, "format_message", None)
    return format_message() if format_message else "The command was interrupted."


def _exit_status(error: Failure | OSError) -> int:
    if isinstance(error, Failure):
        return error.exit_status
    if isinstance(error, PermissionError | IsADirectoryError | FileExistsError):
        return InputError.exit_status  # the user gave a wrong path
    return Failure.exit_status
