"""Loads samples, such as images, from the files that a column of the table names."""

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
    """This model input pairs the `data.samples` settings with the shape of one sample."""

    source: Samples
    shape: list[int]

    def uris(self, table: pa.Table) -> np.ndarray:
        """Returns the absolute URI of each row's sample. All must lie below data.samples.root."""
        paths = table[self.source.column]
        if paths.null_count:
            raise InputError(
                f"Some rows have no path in {self.source.column!r}. Fill in their paths, or "
                "remove the rows."
            )
        root = self.source.root
        root_prefix = root.rstrip("/") + "/"
        uris = [absolute(str(path), root) for path in paths.to_pylist()]
        for uri in uris:
            if not uri.startswith(root_prefix) or ".." in uri.split("/"):
                raise InputError(
                    f"The sample {uri} is outside data.samples.root. Set that to a folder which "
                    "contains every sample."
                )
        return np.array(uris, object)

    def load(self, uris: np.ndarray, batches: Sequence[Sequence[int]]) -> Iterator["Tensor"]:
        """Yields a float32 tensor for each batch of indices into `uris`. Workers read ahead."""
        import torch
        from torch.utils.data import DataLoader

        dataset = instantiate(self.source.dataset, list(uris), read_object, **self.source.options)
        loader = DataLoader(
            _BatchDataset(dataset),  # pyright: ignore[reportArgumentType]
            batch_size=None,
            sampler=batches,
            num_workers=min(self.source.workers, len(batches) - 1),
            pin_memory=torch.cuda.is_initialized(),
            generator=torch.Generator(),  # The global generator must be left to dropout.
        )
        for batch_or_error in loader:
            if isinstance(batch_or_error, str):
                raise InputError(batch_or_error)
            yield batch_or_error


class _BatchDataset:
    """This wrapper loads a whole batch from the user's dataset.

    It returns an input error as a string, because DataLoader would bury a worker's exception in a
    traceback.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, indices: Sequence[int]) -> "Tensor | str":
        import torch

        try:
            samples = [torch.as_tensor(self._dataset[index]).float() for index in indices]
        except InputError as error:
            return str(error)
        shapes = {tuple(sample.shape) for sample in samples}
        if len(shapes) > 1:
            return (
                f"The dataset returns samples of shapes {sorted(shapes)[:3]}. Resize them all to "
                "the same shape."
            )
        return torch.stack(samples)


def read_object(uri: str) -> bytes:
    """Returns the content of a sample. The user's dataset receives this function."""
    # For a local path, the bucket is empty and the key is relative to "/".
    bucket, _, key = uri.removeprefix(S3).partition("/")
    root = S3 + bucket if uri.startswith(S3) else "/"
    content = _store_for_process(root, os.getpid()).read(key)
    if content is None:
        raise InputError(f"The sample {uri} does not exist. Check the table and data.samples.root.")
    return content


@cache
def _store_for_process(root: str, process_id: int) -> Store:
    """Opens the store once in each process, because connections do not survive a fork."""
    return open_store(root)
