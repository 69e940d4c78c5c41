"""A site's answers to the server. Flower starts a process for each, so all state is on disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...components import train  # noqa: F401  # it must be imported before torch
from ...components.compute_stats.column_fitting import label_totals
from ...components.compute_stats.summaries import summarise
from ...core.bundles.bundle import Bundle
from ...core.documents import Document
from ...core.errors import Failure, InputError
from ...core.features.selection import select_features
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import SplitsOutput
from ...core.plugins import add_import_path
from ...core.runs.code_version import code_version
from ...core.runs.run import Run
from ...core.spec import Spec
from ...core.spec.schema import is_safe_name
from ...core.store import Store, open_store
from .messages import DOCUMENT, Description, Figures, Judgement, Payload, Request, packed, terms_of
from .privacy import coarsen_stats

if TYPE_CHECKING:
    from ...components.train.federated.client import Client
    from ...core.models.examples import Examples

# Each method imports what it needs, because most messages need neither torch nor kfp.


class Site(Document):
    name: str
    spec: Spec
    store: str
    scratch: str

    def answer(self, payload: Payload) -> Payload:
        request = Request.from_bytes(payload[DOCUMENT], "The server's request")
        add_import_path(self.spec.code)
        return getattr(self, f"_{request.action}")(request, payload)

    @cached_property
    def _splits(self) -> Splits:
        store = open_store(self.store)
        run = Run(store, self.spec.name, Path(self.scratch, "run").read_text())
        output = run.last_output(SplitsOutput)
        assert output
        return Splits(store, output)

    def _describe(self, request: Request, payload: Payload) -> Payload:
        from ..retrain.local import run_pipeline

        run = run_pipeline(self.spec, self.store, until="split-by-user").run
        Path(self.scratch, "run").write_text(run)
        columns, summary = self._splits.columns(), self._splits.output.summary
        kinds, _ = select_features(self.spec, columns)
        stats = summarise(self.spec, kinds, self._splits)
        description = Description(
            name=self.name,
            code=code_version(),
            terms=terms_of(self.spec),
            digest=self._splits.output.digest,
            sizes={name: (size.users, size.rows) for name, size in summary.splits.items()},
            dropped=summary.dropped,
            kinds=kinds,
            types={name: columns[name].type for name in stats},
            readings={name: text for name in stats if (text := columns[name].cell_format)},
            stats=coarsen_stats(stats, kinds, self.spec, self._splits),
        )
        return packed(description)

    def _total(self, request: Request, payload: Payload) -> Payload:
        assert request.feature_schema
        return packed(Figures(totals=label_totals(request.feature_schema, self._splits).tolist()))

    def _client(self, request: Request, split: str) -> tuple["Client", "Examples"]:
        from ...components.train.device import choose_device, prepare_process
        from ...components.train.federated.client import Client
        from ...components.train.loader import ExampleLoader
        from ...core.models.predictor import Predictor

        assert request.feature_schema and request.model and request.train
        own = self.spec.train.model_dump(include={"device", "memory"})
        settings = request.train.model_copy(update=own)
        spec = self.spec.model_copy(update={"train": settings, "model": request.model})
        if strange := set(spec.classes()) - set(self.spec.classes()):
            raise InputError(f"The server asks for {strange.pop()}. Name it in this site's spec.")
        prepare_process()
        device = choose_device(settings.device, 0)
        client = Client(Predictor(request.model, request.feature_schema).to(device), spec)
        return client, ExampleLoader(self._splits, request.feature_schema, spec).load_split(
            split, device
        )

    def _fit(self, request: Request, payload: Payload) -> Payload:
        from ...core.models.tensor_files import read_tensors, write_tensors

        client, examples = self._client(request, "train")
        weights, _ = read_tensors(payload["weights"], "The server's weights")
        update = client.fit(self.name, examples, weights, request.number, request.rate)
        figures = Figures(examples=update.examples, values={"loss": update.loss})
        return packed(figures, {"weights": write_tensors(update.weights, {})})

    def _test(self, request: Request, payload: Payload) -> Payload:
        from ...core.models.tensor_files import read_tensors

        client, examples = self._client(request, "val")
        weights, _ = read_tensors(payload["weights"], "The server's weights")
        return packed(Figures(examples=examples.count, values=client.test(examples, weights)))

    def _judge(self, request: Request, payload: Payload) -> Payload:
        from ...components.evaluate.evaluator import score_targets
        from ...components.evaluate.gate import FEW_USERS
        from ...core.models.predictor import Predictor

        with _unpacked(payload) as files:
            live = Bundle(files, "live") if files.list("live") else None
            candidate = Predictor.load(files, "candidate")
            targets, incomparable = score_targets(self._splits, self.spec, candidate, live)
        for found in targets.values():
            found.curves, found.classes, found.confusion = {}, [], []
            found.slices = {
                column: {label: part for label, part in parts.items() if part.users >= FEW_USERS}
                for column, parts in found.slices.items()
            }
        return packed(Judgement(targets=targets, incomparable=incomparable))

    def _check(self, request: Request, payload: Payload) -> Payload:
        from ...components.export.parity import check_parity

        with _unpacked(payload) as files:
            parity = check_parity(self._splits, files, "candidate")
        values = {"difference": parity.largest_difference}
        return packed(Figures(examples=parity.rows_checked, values=values))

    def _leave(self, request: Request, payload: Payload) -> Payload:
        if request.failed:
            raise Failure("The server's run failed. Its log says why.")
        Path(self.scratch, "done").touch()
        return packed(Figures())


@contextmanager
def _unpacked(payload: Payload) -> Iterator[Store]:
    with tempfile.TemporaryDirectory(prefix="userfold-") as folder:
        files = open_store(folder)
        for path, content in payload.items():
            if all(map(is_safe_name, path.split("/"))):
                files.write(path, content)
        yield files
