"""Keeps the live version in memory, and swaps it after a promotion or a rollback."""

import logging
from typing import Any

from ...errors import Failure
from ...plugins import add_import_path
from ...registry.versions import Registry
from .graph_model import GraphModel
from .protocol import InferenceRequest, encode_outputs
from .raw_input_model import RawInputModel

_logger = logging.getLogger("userfold.serve")


class LoadedVersion:
    """Holds all that one version needs, so that it does not depend on the store."""

    def __init__(self, registry: Registry, number: int) -> None:
        self.name = registry.name
        self.number = number
        bundle = registry.bundle(number)
        add_import_path(bundle.spec().code)
        self.graph = GraphModel(bundle)
        raw = RawInputModel(bundle) if bundle.derivation or bundle.parse_options.shaping else None
        self._raw = raw if raw and raw.reads_columns else None

    def metadata(self) -> dict[str, Any]:
        model = {"name": self.name, "versions": [str(self.number)], "platform": "userfold"}
        return model | (self._raw or self.graph).metadata()

    @property
    def takes_raw_rows(self) -> bool:
        return self._raw is not None

    def infer(self, request: InferenceRequest) -> dict[str, Any]:
        """Returns the response. A model that derives its inputs also takes them ready-made."""
        response: dict[str, Any] = {"model_name": self.name, "model_version": str(self.number)}
        if request.id is not None:
            response["id"] = request.id
        inputs = request.inputs
        if self._raw and (self.graph.find_missing(inputs) or self._raw.must_shape(inputs)):
            outputs, warnings = self._raw.infer(inputs, request.parameters.get("as_of"))
            if warnings:
                response["parameters"] = {"warnings": "\n".join(warnings)}
        else:
            outputs = self.graph.infer(inputs)
        return response | {"outputs": encode_outputs(outputs, request.output_names)}


class LiveModel:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.name = registry.name
        #: A request reads this once, and so is answered by one version even during a swap.
        self.current: LoadedVersion | None = None
        self.problem: str | None = None  # why the last look at the store failed

    def refresh(self) -> None:
        """Loads the live version if it has changed. If that fails, the loaded one stays."""
        try:
            number = self._registry.live_number()
            if number and not (self.current and self.current.number == number):
                self.current = LoadedVersion(self._registry, number)
                _logger.info("Serving %s@%d.", self.name, number)
        except Exception as error:  # whatever it is, requests must still be answered
            if self.problem is None:
                kept = f"version {self.current.number} stays" if self.current else "none is served"
                is_unexpected = not isinstance(error, Failure | OSError)
                _logger.warning(
                    "The live version cannot be loaded, so %s. %s",
                    kept,
                    error,
                    exc_info=is_unexpected,
                )
            self.problem = str(error)
            return
        if self.problem is not None:
            _logger.info("The store can be read again.")
        self.problem = None
