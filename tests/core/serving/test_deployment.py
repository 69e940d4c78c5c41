"""Which runs and commands change what is served, with a stand-in for the Kubernetes API."""

import shutil
from pathlib import Path

import pytest
import yaml
from support.data import for_task
from support.job import Job, shared_between_tests

from userfold.core import InputError
from userfold.core.errors import Failure

TABLE = for_task("regression")
SHOP = "serving.service=shop"


class Services:
    """Replaces `CustomObjects`."""

    namespace = "team"

    def __init__(self):
        self.by_name = {}
        self.is_down = False

    def get(self, name):
        if self.is_down:
            raise Failure("Cannot reach Kubernetes.")
        return self.by_name.get(name)

    def patch(self, name, change):
        self.model(name).update(change["spec"]["predictor"]["model"])

    def model(self, name="shop"):
        return self.by_name[name]["spec"]["predictor"]["model"]

    def version(self, name="shop"):
        return int(self.model(name)["storageUri"].split("/")[-2])


def manifest(job):
    return yaml.safe_load(Path(job.store, "job/serving/inferenceservice.yaml").read_text())


def serving_files(job):
    files = Path(job.store, "job/serving").rglob("*")
    return {file: file.read_bytes() for file in files if file.is_file()}


@shared_between_tests
def train_first_version(job):
    job.write(TABLE).run("features.exclude=flag")


@pytest.fixture
def services(job, monkeypatch):
    """`shop` serves version 1, as the docs set it up."""
    services = Services()
    monkeypatch.setattr("userfold.core.kubernetes_api.CustomObjects", lambda *_: services)
    train_first_version(job)
    services.by_name["shop"] = manifest(job)
    return services


def test_runs_that_do_not_promote_leave_the_service_to_follow_a_rollback(job, services, command):
    job.run(SHOP)
    services.by_name["other"] = manifest(job)
    before = serving_files(job)
    for serving in ([], ["serving.service=other"], ["serving.service_account=mine"]):
        assert job.run(*serving).outcome == "unchanged"
        assert job.run(*serving, "features.exclude=x", force=True).outcome == "rejected"
        job.run(*serving, "train.seed=1", until="compute-stats")
        assert serving_files(job) == before
    assert "service shop" in command("models", "rollback", "job", "--store", job.store)
    assert (services.version(), services.version("other")) == (1, 2)


def test_a_service_named_by_an_unchanged_run_follows_promotions_without_it(job, services, command):
    assert "will follow the next" in job.run("features.exclude=flag", SHOP).warnings[0]
    assert job.run().version == services.version() == 2

    services.is_down = True
    failed = command("models", "rollback", "job", "--store", job.store, status=1)
    assert "job@1" in failed and "not served" in failed
    services.is_down = False
    job.run(until="split-by-user")
    assert services.version() == 2
    job.run()
    assert services.version() == 1


def test_a_lost_record_does_not_lose_the_service(job, services, command):
    job.run(SHOP)
    Path(job.store, "job/serving/published.json").unlink()
    assert "published.json is missing" in command("models", "rollback", "job", "--store", job.store)
    assert services.version() == 1


def test_a_deleted_service_is_forgotten_once_the_spec_drops_it(job, services, command):
    command("models", "promote", "job@1", "--store", job.store)
    job.run("features.exclude=flag", SHOP)
    del services.by_name["shop"]
    result = job.run()
    assert result.version == 2 and "shop is no longer updated" in result.warnings[-1]
    assert "No KServe service" in command("models", "rollback", "job", "--store", job.store)


def test_a_service_that_serves_anything_else_is_left_alone(job, services, command):
    job.run(SHOP)
    own = f"file://{job.store}/job"
    foreign = ["s3://models/churn", "s3://prod/job/serving/triton", "pvc://claim/job", "", None]
    for uri in [*foreign, f"{own}-2/versions/1/triton", f"{own}/prod/job/versions/1/triton"]:
        services.model()["storageUri"] = uri
        refusal = command("models", "promote", "job@2", "--store", job.store, status=2)
        assert "not from this store" in refusal and services.model()["storageUri"] == uri
    services.model()["storageUri"] = f"{own}/versions/1/triton/"
    command("models", "promote", "job@2", "--store", job.store)
    assert services.version() == 2


def test_another_store_with_the_same_uri_cannot_take_the_service(job, services):
    shutil.rmtree(job.store)
    with pytest.raises(InputError, match="not from this store"):
        job.run(SHOP)


def test_a_copied_store_gets_its_own_manifest_and_leaves_the_service(job, services, command):
    job.run(SHOP)
    copy = Job(job.folder)
    copy.store = str(shutil.copytree(job.store, job.folder / "a copy"))
    assert "copied or moved" in copy.run().warnings[0]
    uri = manifest(copy)["spec"]["predictor"]["model"]["storageUri"]
    assert uri == f"file://{copy.store}/job/versions/2/triton"
    command("models", "rollback", "job", "--store", copy.store, status=2)
    assert services.model()["storageUri"] == f"file://{job.store}/job/versions/2/triton"
