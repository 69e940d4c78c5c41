"""Follows docs/tutorial.md, with MinIO, the API server and the stand-in for Kubeflow."""

import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing

import pandas as pd
import pytest
from support.job import ROOT
from support.workflows import Execution

from userfold.core.store import open_store

CUSTOMERS = 23_570
#: The test has its own installation and addresses, and no registry or kubelet.
NOT_RUN = (
    "python3 -m venv",
    "pip install torch",
    "export ",
    "docker ",
    "kubectl wait",
    "kubectl port-forward",
)


@pytest.fixture
def node(plane):
    plane.add_node("tutorial-node", {}, [])
    yield
    plane.kubectl("delete", "node", "tutorial-node")


def follow(page, folder, environment):
    """Saves the page's YAML files and runs its commands. Returns what each command printed."""
    printed = {}
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        if language == "yaml":
            (folder / block.splitlines()[0].removeprefix("# ")).write_text(block)
            continue
        for line in block.replace("\\\n", "").splitlines():
            if not line.startswith(NOT_RUN):
                done = subprocess.run(
                    ["bash", "-c", line],
                    cwd=folder,
                    env=environment,
                    capture_output=True,
                    text=True,
                )
                assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
                printed[" ".join(line.split()[:2])] = done.stdout
    return printed


def test_the_tutorial_leads_to_weekly_scores(
    backend, bucket, minio, plane, namespace, node, tmp_path
):
    store = open_store("s3://userfold")
    store.prepare()  # On a cluster, the overlay's job makes this bucket.
    backend.start = lambda run, pipeline: Execution(
        run, pipeline, tmp_path / "pods", minio, artifacts=f"{bucket}/.kubeflow"
    )
    environment = os.environ | {
        "SOURCE": str(ROOT),
        "NS": namespace,
        "KUBECONFIG": str(plane.kubeconfig),
        "MC_CONFIG_DIR": str(tmp_path / "mc"),
        "PIP_TARGET": str(tmp_path / "packages"),
        "PYTHONPATH": str(tmp_path / "packages"),
    }

    printed = follow((ROOT / "docs/tutorial.md").read_text(), tmp_path, environment)

    assert "Promoted orders@1" in printed["userfold run"]
    with closing(sqlite3.connect(tmp_path / "crm.db")) as crm:
        delivered = pd.read_sql("select * from churn", crm)
    assert len(delivered) == CUSTOMERS and delivered["churned_pred"].between(0, 1).all()
    assert "Promoted orders@1" in printed["userfold submit"]
    [schedule] = backend.objects["recurringRuns"]
    assert schedule["trigger"]["cron_schedule"]["cron"] == "0 0 2 * * 1"
    assert re.search(r"orders +v1", printed["userfold status"])
    with store.open(json.loads(printed["mc cat"])["uri"].removeprefix("s3://userfold/")) as scores:
        assert pd.read_parquet(scores)["customer_id"].nunique() == CUSTOMERS
