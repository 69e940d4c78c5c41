"""Defines the ServerApp and the ClientApp that Flower runs. They only carry messages."""

import os
import time
import traceback
from contextlib import redirect_stdout

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ...core.errors import Failure, InputError
from ...core.progress import emit
from .hosting import ERRORS_FILE, EVENTS_FILE, SETTINGS_FILE, ServerSettings, command_folder
from .messages import Payload, Request, SiteDescription, from_payload, to_payload

server = ServerApp()
client = ClientApp()

_SHUT_DOWN_SECONDS = 30
_POLL_SECONDS = 0.2


@server.main()
def _serve(grid: Grid, context: Context) -> None:
    settings_file = command_folder() / SETTINGS_FILE
    settings = ServerSettings.from_bytes(settings_file.read_bytes(), str(settings_file))
    with (command_folder() / EVENTS_FILE).open("a") as events, redirect_stdout(events):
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

    settings_file = command_folder() / SETTINGS_FILE
    try:
        site = Site.from_bytes(settings_file.read_bytes(), str(settings_file))
        response = site.answer(payload_of(message))
    except Exception as error:
        # The error may quote a cell of the data, so it stays at the site.
        with (command_folder() / ERRORS_FILE).open("a") as errors:
            print(error if isinstance(error, Failure) else traceback.format_exc(), file=errors)
        return Message(Error(code=0, reason="See the site's log."), reply_to=message)
    return Message(to_record(response), reply_to=message)


def to_record(payload: Payload) -> RecordDict:
    return RecordDict({"files": ConfigRecord(dict(payload))})


def payload_of(message: Message) -> Payload:
    return dict(message.content.config_records["files"])  # pyright: ignore[reportReturnType]


class FlowerTransport:
    """Implements `Transport` on Flower's grid, where each site is a node with a numeric id."""

    def __init__(self, grid: Grid, site_count: int, join_seconds: float) -> None:
        self._grid = grid
        self._site_count = site_count
        self._join_seconds = join_seconds
        self.node_by_site: dict[str, int] = {}
        self._node_by_unanswered_message: dict[str, int] = {}
        self._describe_request: Payload = {}
        self._seen_nodes: set[int] = set()
        self._descriptions: dict[str, Payload] = {}

    def wait_for_sites(self, describe_request: Payload) -> dict[str, Payload]:
        self._describe_request = describe_request
        deadline = time.monotonic() + self._join_seconds
        while len(self.node_by_site) < self._site_count:
            if time.monotonic() > deadline:
                raise Failure(
                    f"Only {len(self.node_by_site)} of {self._site_count} sites joined within "
                    f"{self._join_seconds:g} s. Start the others, or raise --wait."
                )
            if None in self._poll().values():
                raise Failure("A site could not prepare its data. See that site's log.")
        return self._descriptions

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """A site that is still working on an earlier request is asked once it is free."""
        deadline = time.monotonic() + seconds
        unasked = set(names)
        awaited: dict[int, str] = {}  # site names by node
        responses = {}
        while (unasked or awaited) and time.monotonic() < deadline:
            for node, response in self._poll().items():
                name = awaited.pop(node, None)
                if name and response:
                    responses[name] = response

            online_nodes = set(self._grid.get_node_ids())
            busy_nodes = set(self._node_by_unanswered_message.values())
            nodes_to_ask = set()
            for name in sorted(unasked):
                node = self.node_by_site[name]
                if node not in online_nodes:
                    unasked.remove(name)
                elif node not in busy_nodes:
                    unasked.remove(name)
                    nodes_to_ask.add(node)
                    awaited[node] = name
            self._send(nodes_to_ask, payload)
            awaited = {node: name for node, name in awaited.items() if node in online_nodes}
        return responses

    def _send(self, nodes: set[int], payload: Payload) -> None:
        if not nodes:
            return
        messages = [Message(to_record(payload), node, "query") for node in nodes]
        message_ids = self._grid.push_messages(messages)
        self._node_by_unanswered_message.update(zip(message_ids, nodes, strict=True))

    def _poll(self) -> dict[int, Payload | None]:
        """Asks new nodes to describe themselves, and returns the new responses by node.

        The response of a site that failed is None.
        """
        time.sleep(_POLL_SECONDS)
        new_nodes = set(self._grid.get_node_ids()) - self._seen_nodes
        self._send(new_nodes, self._describe_request)
        self._seen_nodes |= new_nodes
        if not self._node_by_unanswered_message:
            return {}

        responses = {}
        for reply in self._grid.pull_messages(list(self._node_by_unanswered_message)):
            node = self._node_by_unanswered_message.pop(reply.metadata.reply_to_message_id)
            response = None if reply.has_error() else payload_of(reply)
            responses[node] = response
            if response and node not in self.node_by_site.values():
                self._register_site(node, response)
        return responses

    def _register_site(self, node: int, description: Payload) -> None:
        """Admits a site if there is room, or if it has restarted with the same data."""
        name = from_payload(description, SiteDescription, "A site's description").name
        is_rejoining = self._descriptions.get(name) == description
        if not is_rejoining:
            if len(self.node_by_site) >= self._site_count:
                return
            if name in self._descriptions:
                raise InputError(f"Two sites are called {name!r}. Give each its own --name.")
        self._descriptions[name] = description
        self.node_by_site[name] = node
        joined_share = len(self.node_by_site) / self._site_count
        emit("progress", name, share=joined_share, label=f"{name} has joined")
