"""Lets the server's steps call the real sites."""

import time
from typing import Protocol

from ...core.errors import Failure
from ...core.nn.predictor import Predictor
from ...core.nn.tensor_files import read_tensors, write_tensors
from ...core.spec.train import Train
from ...core.training.federated.client import Update, Weights
from .messages import (
    WEIGHTS_KEY,
    DocumentT,
    FitResponse,
    Payload,
    Request,
    ValidationResponse,
    from_payload,
    to_payload,
)

_DEFAULT_DEADLINE_SECONDS = 600.0


class Transport(Protocol):
    """Carries requests to the sites, and their responses back."""

    def wait_for_sites(self, describe_request: Payload) -> dict[str, Payload]:
        """Sends the request to each site as it joins, and returns all responses by site name."""
        ...

    def ask(self, names: list[str], payload: Payload, seconds: float) -> dict[str, Payload]:
        """Sends a request to the named sites, and returns the responses that came in time."""
        ...


class Sites:
    """Represents all sites that have joined the run."""

    def __init__(self, transport: Transport, names: list[str], settings: Train) -> None:
        assert settings.federated
        self.transport = transport
        self.names = sorted(names)
        self.settings = settings
        self.round_deadline = settings.federated.deadline or _DEFAULT_DEADLINE_SECONDS

    def gather(
        self, request: Request, response_type: type[DocumentT], files: Payload | None = None
    ) -> dict[str, DocumentT]:
        """Asks every site, and returns the responses by site name. At least one must answer."""
        # A round's deadline may be tight on purpose, and must not decide who evaluates the model.
        seconds = max(self.round_deadline, _DEFAULT_DEADLINE_SECONDS)
        payloads = self.transport.ask(self.names, to_payload(request, files), seconds)
        if not payloads:
            raise Failure(f"No site answered the {request.action!r} request. See the sites' logs.")
        return {
            name: from_payload(payloads[name], response_type, name) for name in sorted(payloads)
        }


class RemoteClients:
    """Gives the federated trainer the real sites in place of simulated clients."""

    def __init__(self, sites: Sites, predictor: Predictor) -> None:
        self._sites = sites
        self.names = sites.names
        self._fit_request = Request(
            action="fit",
            feature_schema=predictor.schema,
            model=predictor.model,
            train=sites.settings,
        )

    def fit(
        self, chosen: list[str], weights: Weights, number: int, rate: float
    ) -> tuple[list[Update], float]:
        """Runs one round. Returns the updates that came in time, and the seconds that it took."""
        started = time.monotonic()
        request = self._fit_request.model_copy(
            update={"round_number": number, "learning_rate": rate}
        )
        request_payload = to_payload(request, {WEIGHTS_KEY: write_tensors(weights, {})})
        payloads = self._sites.transport.ask(chosen, request_payload, self._sites.round_deadline)
        updates = []
        for name, payload in sorted(payloads.items()):
            response = from_payload(payload, FitResponse, name)
            site_weights, _ = read_tensors(payload[WEIGHTS_KEY], name)
            updates.append(Update(site_weights, response.examples, response.loss))
        return updates, time.monotonic() - started

    def test(self, weights: Weights) -> list[tuple[int, dict[str, float]]]:
        """Returns each site's number of validation examples and its metrics on them."""
        request = self._fit_request.model_copy(update={"action": "validate"})
        files = {WEIGHTS_KEY: write_tensors(weights, {})}
        responses = self._sites.gather(request, ValidationResponse, files)
        return [(response.examples, response.metrics) for response in responses.values()]
