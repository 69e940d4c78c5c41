"""Samples that live as objects, such as images, and that a column of the table lists."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..errors import InputError
from ..locations import S3, absolute
from ..plugins import instantiate
from ..spec.data import Samples
from ..store import Store, open_store

if TYPE_CHECKING:
    from torch import Tensor


class SampleInput(Record):
    source: Samples
    shape: list[int]

    def uris(self, table: pa.Table) -> np.ndarray:
        paths = table[self.source.column]
        if paths.null_count:
            raise InputError(
                f"Some rows have no path in {self.source.column!r}. Fill them in or remove them."
            )
        root = self.source.root
        uris = [absolute(str(path), root) for path in paths.to_pylist()]
        for uri in uris:
            if not uri.startswith(f"{root.rstrip('/')}/") or ".." in uri.split("/"):
                raise InputError(f"The sample {uri} is outside data.samples.root. Widen that root.")
        return np.array(uris, object)

    def load(self, uris: np.ndarray, batches: Sequence[Sequence[int]]) -> Iterator["Tensor"]:
        """A float32 tensor for each batch of positions, read ahead by worker processes."""
        import torch
        from torch.utils.data import DataLoader

        dataset = instantiate(self.source.dataset, list(uris), read_object, **self.source.options)
        loader = DataLoader(
            _Guarded(dataset),  # pyright: ignore[reportArgumentType]
            batch_size=None,
            sampler=batches,
            num_workers=min(self.source.workers, len(batches) - 1),
            pin_memory=torch.cuda.is_initialized(),
            generator=torch.Generator(),  # or it would draw from the one that dropout uses
        )
        for loaded in loader:
            if isinstance(loaded, str):
                raise InputError(loaded)
            yield loaded


class _Guarded:
    """Hands a known failure back as text, which a worker's own report would bury in a traceback."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, positions: Sequence[int]) -> "Tensor | str":
        import torch

        try:
            samples = [torch.as_tensor(self._dataset[position]).float() for position in positions]
        except InputError as error:
            return str(error)
        if len(shapes := {tuple(sample.shape) for sample in samples}) > 1:
            return f"The dataset gives samples of shapes {sorted(shapes)[:3]}. Resize them to one."
        return torch.stack(samples)


def read_object(uri: str) -> bytes:
    bucket, _, key = uri.removeprefix(S3).partition("/")
    content = _holder(S3 + bucket if uri.startswith(S3) else "/", os.getpid()).read(key)
    if content is None:
        raise InputError(f"The sample {uri} does not exist. Check the table and data.samples.root.")
    return content


@cache
def _holder(root: str, process: int) -> Store:
    """One for each process, because connections do not survive a fork."""
    return open_store(root)
