"""Defines `userfold forget`, which erases users from the store."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..core.errors import InputError
from ..core.locations import DEFAULT_STORE
from .listing import open_registries
from .options import AsJson, Name, StoreUri

if TYPE_CHECKING:
    from ..pipelines.forgetting import ForgettingResult


def forget(
    name: Name,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]…", help="The users' ids, as in the data.")
    ] = None,
    users: Annotated[
        Path | None,
        Option(
            metavar="FILE", exists=True, dir_okay=False, help="A file with one id on each line."
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List what would be removed, and change nothing.")
    ] = False,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase users from splits and scores, and keep them out of later runs."""
    from ..pipelines.forgetting import forget_users

    [registry] = open_registries(name, store)
    result = forget_users(registry, [*(ids or []), *(_read_ids(users) if users else [])], dry_run)
    if as_json:
        print(json.dumps(result._asdict(), indent=2))
    else:
        _print_result(name, result, dry_run)


def _read_ids(file: Path) -> list[str]:
    try:
        text = file.read_text("utf-8").replace("\ufeff", "")  # `cat` keeps every byte-order mark
    except UnicodeDecodeError:
        raise InputError(f"{file} is not valid UTF-8 text. Save it as UTF-8.") from None
    ids = []
    for number, cells in enumerate(csv.reader(text.splitlines()), 1):
        filled = [cell for cell in cells if cell.strip()]
        if len(filled) > 1 or any("\t" in cell.strip() or ";" in cell for cell in filled):
            raise InputError(
                f"{file}, line {number} seems to have several columns. Keep only the ids, one on "
                "each line. Give an id that has such a delimiter as an argument."
            )
        ids += filled
    return ids


def _print_result(name: str, result: "ForgettingResult", dry_run: bool) -> None:
    print(f"{'Would forget' if dry_run else 'Forgot'} {result.users:,} user(s) of {name}.")
    for change in result.removed:
        print(f"{'Would remove' if dry_run else 'Removed'} {change}.")
    if result.versions:
        numbers = ", ".join(map(str, result.versions))
        print(f"These versions have learned from forgotten users: {numbers}.")
        if result.live_version in result.versions:
            print(f"Version {result.live_version} stays live until a run replaces it.")
            print("That run starts cold, and must pass the gate as usual.")
        print(f"To remove the versions that are not live, run: userfold gc {name}")
    else:
        print("No stored version has learned from them.")
    if result.unknown_users:
        print(
            f"Warning: {result.unknown_users:,} of the ids have never been in a split. Check their "
            "spelling: case and leading zeros count.",
            file=sys.stderr,
        )
    for run in result.unfinished_runs:
        print(
            f"Warning: the run {run} has not ended, and may still write their rows. When it has, "
            "run this command again.",
            file=sys.stderr,
        )
