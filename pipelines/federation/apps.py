"""Defines the ServerApp and the ClientApp that Flower runs. They only carry messages."""

import os
import traceback
from contextlib import redirect_stdout

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ...core.errors import Failure
from ...core.progress import emit
from .flower_transport import FlowerTransport, payload_of, to_record
from .messages import Request, to_payload
from .settings import ERRORS_FILE, EVENTS_FILE, SETTINGS_FILE, ServerSettings, scratch_folder

server = ServerApp()
client = ClientApp()

_SHUT_DOWN_SECONDS = 30


@server.main()
def _serve(grid: Grid, context: Context) -> None:
    settings_file = scratch_folder() / SETTINGS_FILE
    settings = ServerSettings.from_bytes(settings_file.read_bytes(), str(settings_file))
    with (scratch_folder() / EVENTS_FILE).open("a") as events, redirect_stdout(events):
        emit("start", "snapshot", process=os.getpid())
        try:
            _run_then_shut_down_sites(grid, settings)
        except Exception:
            traceback.print_exc(file=events)
        emit("end", "")


def _run_then_shut_down_sites(grid: Grid, settings: ServerSettings) -> None:
    from .server import run_federation

    transport = FlowerTransport(grid, settings.sites, settings.wait)
    request = Request(action="shut_down")
    try:
        run_federation(settings.spec, settings.store, settings.run, settings.force, transport)
    except SystemExit:  # the failed step has already reported its error
        request.run_failed = True
    transport.ask(list(transport.node_by_site), to_payload(request), _SHUT_DOWN_SECONDS)


@client.query()
def _answer(message: Message, context: Context) -> Message:
    from .site import Site

    settings_file = scratch_folder() / SETTINGS_FILE
    try:
        site = Site.from_bytes(settings_file.read_bytes(), str(settings_file))
        response = site.answer(payload_of(message))
    except Exception as error:
        # The error may quote a cell of the data, so it stays at the site.
        with (scratch_folder() / ERRORS_FILE).open("a") as errors:
            print(error if isinstance(error, Failure) else traceback.format_exc(), file=errors)
        return Message(Error(code=0, reason="See the site's log."), reply_to=message)
    return Message(to_record(response), reply_to=message)
