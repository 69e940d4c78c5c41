"""A bundle is the folder of an exported model. Scoring with it needs onnxruntime, but not torch."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from ..documents import ChecksummedDocument, DamagedFile, checksum, explaining_damage
from ..evaluation.results import EVALUATION, Evaluation
from ..examples.definitions import DERIVATION_FILE, Derivation
from ..features.folds import FOLDS_FILE, Fold, FoldRule
from ..features.monitoring import Exemptions, InputMonitor
from ..features.parse_options import PARSE_OPTIONS_FILE, ParseOptions
from ..features.schema import SCHEMA_FILE, FeatureSchema
from ..io.stats import STATS_FILE, Stats
from ..parallel import available_cores
from ..spec import Spec, dump_spec, parse_spec
from ..spec.loading import parse_stored_spec, with_settings
from ..spec.overrides import key_of
from ..spec.source import EXTRACT_SUFFIX
from ..store import Store
from ..store.base import DocumentT
from .signature import SIGNATURE_FILE, Signature

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from ..nn.fold_ensemble import FoldEnsemble
    from ..nn.predictor import Predictor

_HOW_TO_FIX = "Copy the whole bundle again from where it came, or run the pipeline again."
CHECKSUMS_FILE = "checksums.json"
_FILES_OF_FORMAT_1 = (
    *("model.onnx", SIGNATURE_FILE, "weights.safetensors", "spec.yaml"),
    *("stats.json", "features.json", "evaluation.json"),
)


class Bundle:
    """Reads a bundle's files and its ONNX graph. Opening a damaged one raises DamagedFile."""

    def __init__(self, store: Store, folder: str, how_to_fix: str = _HOW_TO_FIX) -> None:
        self._store = store
        self.folder = folder
        self._how_to_fix = how_to_fix
        with explaining_damage(how_to_fix):
            stored = store.find(f"{folder}/{CHECKSUMS_FILE}", Checksums)
        #: This is empty for a bundle of format 1, whose files can only be checked by parsing them.
        self.checksums = stored.files if stored else {}
        self._verify()
        self.signature = self._load(SIGNATURE_FILE, Signature)
        self.schema = self._load(SCHEMA_FILE, FeatureSchema)
        self._fold_sessions: dict[int, InferenceSession] = {}

    def __getstate__(self) -> Mapping[str, object]:
        """A worker loads the model for itself."""
        loaded = ("session", "torch_model")
        state = {name: value for name, value in vars(self).items() if name not in loaded}
        return state | {"_fold_sessions": {}}

    def spec(self, overrides: list[str] | None = None) -> Spec:
        """Returns the stored spec. The overrides are the user's own, so they are strict.

        A join whose path they give reads that table from then on, and not the bundle's copy.
        """
        text = self.read("spec.yaml").decode(errors="replace")
        with explaining_damage(self._how_to_fix):
            spec = parse_stored_spec(text, self._uri("spec.yaml"))
        spec = self._with_extracts_beside(spec)
        if not overrides:
            return spec
        others = self.derivation.shapings.values() if self.derivation else []
        for shaping in filter(None, [self.parse_options.shaping, *others]):
            shaping.drop_copies({key_of(override) for override in overrides})
        return parse_spec(dump_spec(spec), overrides)

    def _with_extracts_beside(self, spec: Spec) -> Spec:
        """A database's rows lie in the bundle's own store, which may have been moved or copied."""
        store_root, separator, _ = self._uri("").rpartition(f"/{spec.name}/bundles/")
        paths = {
            key: f"{store_root}/{spec.name}/sources/{path.rpartition('/sources/')[2]}"
            for key, path in spec.locations().items()
            if path.endswith(EXTRACT_SUFFIX)
        }
        return with_settings(spec, paths) if separator and paths else spec

    @cached_property
    def parse_options(self) -> ParseOptions:
        """This says how the model's input is read. Release 0.1.0 did not store it."""
        if PARSE_OPTIONS_FILE in self.checksums:
            return self._load(PARSE_OPTIONS_FILE, ParseOptions)
        return ParseOptions.of_model(self.spec().data, self.schema, self.stats, {})

    @cached_property
    def derivation(self) -> Derivation | None:
        """This says how the model's inputs are derived from logs, if they are."""
        if DERIVATION_FILE in self.checksums:
            return self._load(DERIVATION_FILE, Derivation)
        return None

    @cached_property
    def fold_rule(self) -> FoldRule | None:
        """This says which fold's model has not trained on a user, if the model has folds."""
        return self._load(FOLDS_FILE, FoldRule) if FOLDS_FILE in self.checksums else None

    @cached_property
    def stats(self) -> Stats:
        return self.load_stats()

    def input_monitor(self) -> InputMonitor:
        return InputMonitor(self.schema, self.stats, self.derivation_exemptions())

    def derivation_exemptions(self) -> Exemptions:
        derivation = self.derivation
        if derivation is None:
            return Exemptions()
        return Exemptions(derivation.unbounded_features(), derivation.activity_features())

    def load_stats(self, fold: Fold | None = None) -> Stats:
        return self._load(f"{fold.folder}/{STATS_FILE}" if fold else STATS_FILE, Stats)

    def load_evaluation(self) -> Evaluation:
        return self._load(EVALUATION, Evaluation)

    def read(self, name: str) -> bytes:
        with explaining_damage(self._how_to_fix):
            return self._store.read_verified(f"{self.folder}/{name}", self.checksums.get(name))

    def _load(self, name: str, document_type: type[DocumentT]) -> DocumentT:
        content = self.read(name)
        with explaining_damage(self._how_to_fix):
            return document_type.from_bytes(content, self._uri(name))

    def _uri(self, name: str) -> str:
        return self._store.uri(f"{self.folder}/{name}")

    def _verify(self) -> None:
        """Checks every file, so that a damaged bundle is refused before any of it is used."""
        for name in self.checksums:
            self.read(name)
        if self.checksums:
            return
        is_format_1 = self._load(SIGNATURE_FILE, Signature).format == 1
        for name in _FILES_OF_FORMAT_1 if is_format_1 else [CHECKSUMS_FILE]:
            if not self._store.size(f"{self.folder}/{name}"):
                raise DamagedFile(f"{self._uri(name)} is missing or empty. {self._how_to_fix}")

    def check_loadable(self) -> None:
        """Loads the ONNX graph, and raises DamagedFile if it is missing or damaged."""
        self.session.get_inputs()

    @cached_property
    def session(self) -> "InferenceSession":
        return self._open_session("model.onnx")

    @cached_property
    def torch_model(self) -> "Predictor | FoldEnsemble":
        """Only embeddings need this, because the graph has no output for them."""
        from ..nn.fold_ensemble import load_trained

        return load_trained(self._store, self.folder)

    def fold_session(self, fold: Fold) -> "InferenceSession":
        if fold.number not in self._fold_sessions:
            self._fold_sessions[fold.number] = self._open_session(f"{fold.folder}/model.onnx")
        return self._fold_sessions[fold.number]

    def _open_session(self, name: str) -> "InferenceSession":
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = available_cores()
        # Otherwise its threads spin while they wait, which uses up a pod's CPU quota.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3  # errors only
        model = self.read(name)
        try:
            return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no narrower base class
            problem = f"{self._uri(name)} cannot be loaded: {error}"
            raise DamagedFile(f"{problem} {self._how_to_fix}") from None


class Checksums(ChecksummedDocument):
    """The content of `checksums.json`."""

    files: dict[str, str]  # the SHA-256 of each other file in the bundle, by name


def write_checksums(store: Store, folder: str) -> None:
    """Completes a bundle whose other files have all been written."""
    names = [entry.path.removeprefix(f"{folder}/") for entry in store.list(folder)]
    files = {
        name: checksum(store.require(f"{folder}/{name}"))
        for name in names
        if name != CHECKSUMS_FILE
    }
    store.write(f"{folder}/{CHECKSUMS_FILE}", Checksums(files=files).to_bytes())
