"""The ServerApp and the ClientApp that Flower runs. They only carry messages."""

import os
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ...core.errors import Failure, InputError
from ...core.progress import emit
from .messages import DOCUMENT, Description, Payload, Request, packed
from .settings import SETTINGS_VARIABLE, ServerSettings

server, client = ServerApp(), ClientApp()

_POLL_SECONDS = 0.2
_FAREWELL_SECONDS = 30


def _content(payload: Payload) -> RecordDict:
    return RecordDict({"files": ConfigRecord(dict(payload))})


def _payload(message: Message) -> Payload:
    return dict(message.content.config_records["files"])  # pyright: ignore[reportReturnType]


class _FlowerLink:
    def __init__(self, grid: Grid, order: ServerSettings) -> None:
        self._grid, self._order = grid, order
        self.nodes: dict[str, int] = {}
        self._busy: dict[str, int] = {}  # nodes, by the message that they have yet to answer
        self._greeting: Payload = {}
        self._greeted: set[int] = set()
        self._descriptions: dict[str, Payload] = {}

    def meet(self, payload: Payload) -> dict[str, Payload]:
        self._greeting, wanted, seconds = payload, self._order.sites, self._order.wait
        due = time.monotonic() + seconds
        while len(self.nodes) < wanted:
            if time.monotonic() > due:
                raise Failure(
                    f"Only {len(self.nodes)} of {wanted} sites joined within {seconds:g} s."
                )
            if None in self._receive().values():
                raise Failure("A site could not prepare its data. Its own log says why.")
        return self._descriptions

    def _welcome(self, node: int, answer: Payload) -> None:
        """A site that has restarted with the same data takes its old place."""
        name = Description.from_bytes(answer[DOCUMENT], "A site's description").name
        has_room = len(self.nodes) < self._order.sites
        if has_room or self._descriptions.get(name) == answer:
            if self._descriptions.setdefault(name, answer) != answer:
                raise InputError(f"Two sites are called {name!r}. Give each its own --name.")
            self.nodes[name] = node
            emit(
                "progress",
                name,
                share=len(self.nodes) / self._order.sites,
                label=f"{name} has joined",
            )

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """A site that is still at an earlier request is asked once it is free."""
        unasked, waiting, answers, due = set(names), {}, {}, time.monotonic() + seconds
        while (unasked or waiting) and time.monotonic() < due:
            for node, answer in self._receive().items():
                if (name := waiting.pop(node, None)) and answer:
                    answers[name] = answer
            online = set(self._grid.get_node_ids())
            unasked = {name for name in unasked if self.nodes[name] in online}
            free = {self.nodes[n]: n for n in unasked if self.nodes[n] not in self._busy.values()}
            self._send(set(free), payload)
            unasked -= set(free.values())
            waiting = {node: name for node, name in (waiting | free).items() if node in online}
        return answers

    def _send(self, nodes: set[int], payload: Payload) -> None:
        messages = [Message(_content(payload), node, "query") for node in nodes]
        if messages:
            self._busy |= dict(zip(self._grid.push_messages(messages), nodes, strict=True))

    def _receive(self) -> dict[int, Payload | None]:
        """What has come since last time; None from a site that failed."""
        time.sleep(_POLL_SECONDS)
        self._send(unknown_labels := set(self._grid.get_node_ids()) - self._greeted, self._greeting)
        self._greeted |= unknown_labels
        answers = {}
        for reply in self._grid.pull_messages(list(self._busy)) if self._busy else []:
            node = self._busy.pop(reply.metadata.reply_to_message_id)
            answers[node] = answer = None if reply.has_error() else _payload(reply)
            if answer and node not in self.nodes.values():
                self._welcome(node, answer)
        return answers


@server.main()
def _serve(grid: Grid, context: Context) -> None:
    file = Path(os.environ[SETTINGS_VARIABLE])
    order = ServerSettings.from_bytes(file.read_bytes(), str(file))
    link = _FlowerLink(grid, order)
    with file.with_name("events").open("a") as events, redirect_stdout(events):
        emit("start", "snapshot", process=os.getpid())
        try:
            from .server import run_federation

            farewell = Request(action="leave")
            try:
                run_federation(order.spec, order.store, order.run, order.force, link)
            except SystemExit:  # the step has said why
                farewell.failed = True
            link.ask(list(link.nodes), packed(farewell), _FAREWELL_SECONDS)
        except Exception:
            traceback.print_exc(file=events)
        emit("end", "")


@client.query()
def _answer(message: Message, context: Context) -> Message:
    from .site import Site

    file = Path(os.environ[SETTINGS_VARIABLE])
    try:
        answer = Site.from_bytes(file.read_bytes(), str(file)).answer(_payload(message))
    except Exception as error:
        # The cause may quote a cell, so it stays here.
        with file.with_name("faults").open("a") as faults:
            print(error if isinstance(error, Failure) else traceback.format_exc(), file=faults)
        return Message(Error(code=0, reason="The site's log says why."), reply_to=message)
    return Message(_content(answer), reply_to=message)
