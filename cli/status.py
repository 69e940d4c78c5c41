"""Defines `userfold status`, which shows every model of a store on one screen."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..core.errors import InputError, UnwantedOutcome
from ..core.locations import DEFAULT_STORE
from .listing import WIDTH, no_models, print_table, wrap
from .options import AsJson, OptionalName, StoreUri

if TYPE_CHECKING:
    from ..core.registry.status import Issue, ModelStatus

_LINES_PER_ISSUE = 2


def status(
    name: OptionalName = None,
    html: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Also write a page with each model's metric over its versions."
        ),
    ] = None,
    store: StoreUri = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show how every model is doing. The exit status is 3 if one needs attention."""
    from ..core.registry.status import read_statuses, read_versions
    from ..core.registry.versions import Registry
    from ..core.store import open_store

    opened = Registry.existing(store, name).store if name else open_store(store)
    statuses = read_statuses(opened, [name] if name else None)
    if not statuses:
        raise no_models(store)
    if html:
        from ..core.report.status_page import render_status

        versions = read_versions(opened, [model.name for model in statuses])
        page = render_status(opened.root, statuses, versions)
        try:
            html.write_text(page, encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"Cannot write {html}: {error.strerror}. Choose another file."
            ) from None
    troubled = [model for model in statuses if model.needs_attention]
    if as_json:
        print(json.dumps([model.model_dump() for model in statuses], indent=2))
    else:
        _print_statuses(statuses, troubled, store)
    if troubled:
        need = "needs" if len(troubled) == 1 else "need"
        raise UnwantedOutcome(f"{len(troubled)} of {len(statuses)} model(s) {need} attention.")


def _print_statuses(
    statuses: "list[ModelStatus]", troubled: "list[ModelStatus]", store: str
) -> None:
    from ..core.registry.status_cells import HEADINGS, LEGEND, status_cells

    rows = [["", "model", *HEADINGS]]
    for model in statuses:
        rows.append(["!" if model.needs_attention else "", model.name, *status_cells(model)])
    print_table(rows, name_column=1)
    print(f"\n{wrap(LEGEND, WIDTH)}")
    if not troubled:
        print("Nothing to do: no model needs attention.")
        return
    for model in troubled:
        print(f"\n{model.name} needs attention")
        for issue in model.issues:
            _print_issue(issue, store)
    retire = _command_lines(["models", "retire", "NAME"], store, WIDTH - 4)
    print("\n    ".join(["\nIf a model is no longer in use:", *retire]))


def _print_issue(issue: "Issue", store: str) -> None:
    width = WIDTH - 4
    lines = wrap(" ".join(f"{issue.summary} {issue.details}".split()), width).splitlines()
    if issue.command and len(lines) > _LINES_PER_ISSUE:  # the command shows the whole of it
        lines = lines[:_LINES_PER_ISSUE]
        lines[-1] = f"{lines[-1].rpartition(' ')[0]} …"
    lines += wrap(f"Next: {issue.next_step}", width).splitlines()
    if issue.command:
        lines += _command_lines(issue.command, store, width)
    print("  - " + "\n    ".join(lines))


def _command_lines(arguments: list[str], store: str, width: int) -> list[str]:
    command = shlex.join(["userfold", *arguments])
    flag = shlex.join(["--store", store])
    if store == os.environ.get("USERFOLD_STORE", DEFAULT_STORE):
        return [f"$ {command}"]
    if len(f"$ {command} {flag}") <= width:
        return [f"$ {command} {flag}"]
    return [f"$ {command} \\", f"  {flag}"]
