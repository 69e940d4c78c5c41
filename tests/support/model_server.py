"""Starts `userfold serve`, and talks to it with Triton's real client."""

import json
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from .servers import background, free_port, wait_until


class ModelServer:
    def __init__(self, address, name="job"):
        self.address, self.name = address, name
        self.client = InferenceServerClient(address)

    def is_ready(self):
        return self.request("/v2/health/ready")[0] == 200

    def infer(self, columns, binary=True, **parameters):
        """`columns` is a DataFrame, or a dict of arrays."""
        inputs = []
        for name, column in columns.items():
            values = _as_array(column)
            tensor = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
            inputs.append(tensor.set_data_from_numpy(values, binary))
        return self.client.infer(self.name, inputs, parameters=parameters or None)

    def scores(self, columns, **options):
        return self.infer(columns, **options).as_numpy("y_pred")[:, 0]

    def request(self, path, body=None):
        """Returns the status and the text, without the client's help."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            with urllib.request.urlopen(f"http://{self.address}{path}", data, 30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def version(self):
        return int(self.client.get_model_metadata(self.name)["versions"][0])


def _as_array(column):
    if not isinstance(column, pd.Series):
        return column
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()[:, None]
    return np.array([["" if pd.isna(cell) else str(cell)] for cell in column], object)


@contextmanager
def model_server(job, *flags, environment=None, program=None):
    port = free_port()
    program = program or [Path(sys.executable).with_name("userfold")]
    command = [*program, "serve", "job", f"--store={job.store}"]
    command += [f"--port={port}", "--poll-seconds=0.1", *flags]
    with background(command, job.folder / "serve.log", environment) as process:
        server = ModelServer(f"127.0.0.1:{port}")
        server.process = process
        wait_until(lambda: server.request("/v2/health/live"), "the server", 120)
        yield server
