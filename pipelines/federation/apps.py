"""The ServerApp and the ClientApp that Flower runs. They only carry messages."""

import os
import time
import traceback
from contextlib import redirect_stdout, suppress
from pathlib import Path

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ...core.errors import Failure, InputError
from ...core.progress import emit
from .messages import DOCUMENT, Description, Payload, Request, packed
from .orders import ORDER_VARIABLE, ServerOrder

server, client = ServerApp(), ClientApp()

_POLL_SECONDS = 0.2
_FAREWELL_SECONDS = 30


def _content(payload: Payload) -> RecordDict:
    return RecordDict({"files": ConfigRecord(dict(payload))})


def _payload(message: Message) -> Payload:
    return dict(message.content.config_records["files"])  # pyright: ignore[reportReturnType]


class _FlowerLink:
    def __init__(self, grid: Grid, order: ServerOrder) -> None:
        self._grid, self._order = grid, order
        self.nodes: dict[str, int] = {}
        self._busy: dict[str, int] = {}  # nodes, by the message that they have yet to answer

    def meet(self, payload: Payload) -> dict[str, Payload]:
        wanted, seconds, asked = self._order.sites, self._order.wait, set[int]()
        answers, due = {}, time.monotonic() + seconds
        while len(answers) < wanted:
            if time.monotonic() > due:
                raise Failure(f"Only {len(answers)} of {wanted} sites joined within {seconds:g} s.")
            self._send(new := set(self._grid.get_node_ids()) - asked, payload)
            asked |= new
            for node, answer in self._receive().items():
                if answer is None:
                    raise Failure("A site could not prepare its data. Its own log says why.")
                name = Description.from_bytes(answer[DOCUMENT], "A site's description").name
                if name in answers:
                    raise InputError(f"Two sites are called {name!r}. Give each its own --name.")
                answers[name], self.nodes[name] = answer, node
                emit("progress", name, share=len(answers) / wanted, label=f"{name} has joined")
        return answers

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """A site that is late is left out until it has caught up, so it holds up one round only."""
        self._receive()
        ready = set(self._grid.get_node_ids()) - set(self._busy.values())
        waiting = {self.nodes[name]: name for name in names if self.nodes[name] in ready}
        self._send(set(waiting), payload)
        answers, due = {}, time.monotonic() + seconds
        while waiting and time.monotonic() < due:
            for node, answer in self._receive().items():
                if (name := waiting.pop(node, None)) and answer:
                    answers[name] = answer
        return answers

    def _send(self, nodes: set[int], payload: Payload) -> None:
        messages = [Message(_content(payload), node, "query") for node in nodes]
        if messages:
            self._busy |= dict(zip(self._grid.push_messages(messages), nodes, strict=True))

    def _receive(self) -> dict[int, Payload | None]:
        time.sleep(_POLL_SECONDS)
        return {
            self._busy.pop(reply.metadata.reply_to_message_id): None
            if reply.has_error()
            else _payload(reply)
            for reply in (self._grid.pull_messages(list(self._busy)) if self._busy else [])
        }


@server.main()
def _serve(grid: Grid, context: Context) -> None:
    file = Path(os.environ[ORDER_VARIABLE])
    order = ServerOrder.from_bytes(file.read_bytes(), str(file))
    link = _FlowerLink(grid, order)
    with file.with_name("events").open("a") as events, redirect_stdout(events):
        emit("start", "snapshot", process=os.getpid())
        try:
            from .server import run_federation

            with suppress(SystemExit):  # the step has said why
                run_federation(order.spec, order.store, order.run, order.force, link)
            link.ask(list(link.nodes), packed(Request(action="leave")), _FAREWELL_SECONDS)
        except Exception:
            traceback.print_exc(file=events)
        emit("end", "")


@client.query()
def _answer(message: Message, context: Context) -> Message:
    from .site import Site

    file = Path(os.environ[ORDER_VARIABLE])
    try:
        answer = Site.from_bytes(file.read_bytes(), str(file)).answer(_payload(message))
    except Exception as error:
        # The cause may quote a cell, so it stays here.
        with file.with_name("faults").open("a") as faults:
            print(error if isinstance(error, Failure) else traceback.format_exc(), file=faults)
        return Message(Error(code=0, reason="The site's log says why."), reply_to=message)
    return Message(_content(answer), reply_to=message)
