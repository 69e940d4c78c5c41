"""Real sites, as the server's steps see them."""

import time
from typing import Protocol, TypeVar

from ...components.train.federated.client import Update, Weights
from ...core.documents import Document
from ...core.errors import Failure
from ...core.models.predictor import Predictor
from ...core.models.tensor_files import read_tensors, write_tensors
from ...core.spec.train import Train
from .messages import DOCUMENT, Figures, Payload, Request, packed

D = TypeVar("D", bound=Document)

_USUAL_DEADLINE = 600.0


class Link(Protocol):
    def meet(self, payload: Payload) -> dict[str, Payload]:
        """Waits for all sites, and returns their answers by name."""
        ...

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """The answers that came in time."""
        ...


class Sites:
    def __init__(self, link: Link, names: list[str], settings: Train) -> None:
        assert settings.federated
        self.link, self.names, self.settings = link, sorted(names), settings
        self.deadline = settings.federated.deadline or _USUAL_DEADLINE

    def gather(self, request: Request, kind: type[D], files: Payload | None = None) -> dict[str, D]:
        """From all that answer, which must be at least one."""
        # A round's deadline may be tight on purpose, and must not decide who judges the model.
        answers = self.link.ask(
            self.names, packed(request, files), max(self.deadline, _USUAL_DEADLINE)
        )
        if not answers:
            raise Failure(f"No site answered the request to {request.action}. See their logs.")
        return {name: kind.from_bytes(answers[name][DOCUMENT], name) for name in sorted(answers)}


class RemoteClients:
    def __init__(self, sites: Sites, predictor: Predictor) -> None:
        self._sites, self.names, self._device = sites, sites.names, predictor.prior.device
        self._request = Request(
            action="fit",
            feature_schema=predictor.schema,
            model=predictor.model,
            train=sites.settings,
        )

    def fit(
        self, chosen: list[str], weights: Weights, number: int, rate: float
    ) -> tuple[list[Update], float]:
        request, started = (
            self._request.model_copy(update={"number": number, "rate": rate}),
            time.monotonic(),
        )
        payload = packed(request, {"weights": write_tensors(weights, {})})
        updates = []
        for name, answer in sorted(
            self._sites.link.ask(chosen, payload, self._sites.deadline).items()
        ):
            figures, (sent, _) = (
                Figures.from_bytes(answer[DOCUMENT], name),
                read_tensors(answer["weights"], name),
            )
            updates.append(Update(sent, figures.examples, figures.values["loss"]))
        return updates, time.monotonic() - started

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        request = self._request.model_copy(update={"action": "test"})
        answers = self._sites.gather(request, Figures, {"weights": write_tensors(weights, {})})
        return [(figures.examples, figures.values) for figures in answers.values()]
