"""Profiles, roles, regions and private CAs. Whatever hands out credentials here is on loopback."""

import json
import os
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import botocore.session
import pytest
from support.proxy import proxy_to
from support.servers import minio_server, self_signed_certificate

from userfold.core import InputError
from userfold.core.store import open_store
from userfold.core.store.s3_settings import read_s3_settings

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
ROLE = "arn:aws:iam::123456789012:role/trainer"


@pytest.fixture
def temporary_keys(bucket):
    """Real ones, from MinIO's own token service."""
    service = botocore.session.Session().create_client("sts", "us-east-1")
    return service.assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]


@pytest.fixture
def no_keys(temporary_keys, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)


@pytest.fixture
def issuer(temporary_keys, no_keys, monkeypatch):
    """Stands in for STS, a container's credential endpoint and the metadata service."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(self.path)
            keys = temporary_keys | {"Expiration": f"{datetime.now(UTC) + server.life:%FT%TZ}"}
            if self.command == "POST":
                fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
                call = "AssumeRoleWithWebIdentity"
                text = f"<{call}Result><Credentials>{fields}</Credentials></{call}Result>"
                text = f"<{call}Response>{text}</{call}Response>"
            elif self.path.endswith(("/token", "/security-credentials/")):
                text = "trainer"
            else:
                text = json.dumps(keys | {"Token": keys["SessionToken"]})
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_PUT = do_POST = respond

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.life = [], timedelta(hours=1)
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def assert_usable(bucket):
    store = open_store(bucket)
    assert store.swap("pointer", store.read("pointer"), b"new")
    with store.create("stream") as stream:
        stream.write(b"content")
    assert open_store(bucket).open("stream").read() == b"content"


def use_profiles(monkeypatch, folder, text):
    (folder / "config").write_text(text)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")


def test_a_session_token(bucket, temporary_keys, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", temporary_keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", temporary_keys["SecretAccessKey"])
    with pytest.raises(InputError, match="refused"):
        assert_usable(bucket)
    monkeypatch.setenv("AWS_SESSION_TOKEN", temporary_keys["SessionToken"])
    assert_usable(bucket)


@pytest.mark.parametrize("kind", ["keys", "role"])
def test_a_profile(bucket, minio, no_keys, monkeypatch, tmp_path, kind):
    keys = "".join(f"{name.lower()} = {minio[name]}\n" for name in KEYS)
    text = f"[profile team]\nendpoint_url = {minio['AWS_ENDPOINT_URL']}\n"
    if kind == "role":
        text += f"role_arn = {ROLE}\nsource_profile = base\n[profile base]\n"
    use_profiles(monkeypatch, tmp_path, text + keys)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", minio["AWS_ENDPOINT_URL"])
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert read_s3_settings(bucket, os.environ).endpoint == minio["AWS_ENDPOINT_URL"]
    assert_usable(bucket)


def test_a_missing_profile_is_named(bucket, no_keys, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "teem")
    with pytest.raises(InputError, match=r"teem.*Check AWS_PROFILE"):
        open_store(bucket)


@pytest.mark.parametrize(("minutes", "is_renewed"), [(60, False), (5, True)])
def test_a_web_identity_is_assumed_once_and_renewed_in_time(
    bucket, issuer, monkeypatch, tmp_path, minutes, is_renewed
):
    (tmp_path / "token").write_text("signed by the cluster")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
    issuer.life = timedelta(minutes=minutes)
    assert_usable(bucket)
    assert len(issuer.requests) > 1 if is_renewed else len(issuer.requests) == 1


def test_a_container_role(bucket, issuer, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.url}/role")
    assert_usable(bucket)
    assert issuer.requests == ["/role"]


def test_the_metadata_service_is_asked_only_if_allowed(bucket, issuer, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with pytest.raises(InputError, match="AWS_EC2_METADATA_DISABLED=false"):
        open_store(bucket)
    assert issuer.requests == []
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert_usable(bucket)
    assert issuer.requests


@pytest.mark.parametrize(
    ("endpoint", "variables", "region"),
    [
        ("https://s3.eu-west-1.amazonaws.com", {}, "eu-west-1"),
        ("https://s3.dualstack.us-gov-west-1.amazonaws.com", {}, "us-gov-west-1"),
        ("https://s3-eu-west-1.amazonaws.com", {"AWS_REGION": "us-east-1"}, "eu-west-1"),
        ("https://s3.eu-central-1.example.com", {}, "eu-central-1"),
        ("https://s3.eu-central-1.example.com", {"AWS_REGION": "auto"}, "auto"),
        ("http://minio:9000", {"AWS_DEFAULT_REGION": "a", "AWS_REGION": "b"}, "b"),
        ("http://minio:9000", {}, "us-east-1"),
    ],
)
def test_the_region(endpoint, variables, region):
    environment = dict.fromkeys(KEYS, "key") | variables | {"AWS_ENDPOINT_URL": endpoint}
    assert read_s3_settings("s3://bucket", environment).region == region


def test_a_profile_without_an_endpoint_means_amazon(monkeypatch, tmp_path):
    keys = "".join(f"{name.lower()} = key\n" for name in KEYS)
    use_profiles(monkeypatch, tmp_path, f"[profile team]\nregion = eu-north-1\n{keys}")
    settings = read_s3_settings("s3://bucket", os.environ)  # this sends nothing
    assert settings[:2] == ("https://s3.eu-north-1.amazonaws.com", "eu-north-1")


def test_requests_are_signed_for_the_default_region(bucket, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")
    with proxy_to(os.environ["AWS_ENDPOINT_URL"]) as (proxy, url):
        sent = []
        proxy.rewrite = lambda request: sent.append(request) or request
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert_usable(bucket)
    assert sent and all(b"eu-west-3" in request for request in sent)


@pytest.mark.slow
def test_a_private_ca(tmp_path, monkeypatch):
    certificate, _ = self_signed_certificate(tmp_path / "certs")
    with minio_server(tmp_path, certificate=certificate) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(InputError, match=r"CERTIFICATE_VERIFY_FAILED.*set AWS_CA_BUNDLE"):
            open_store("s3://private").prepare()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        open_store("s3://private").prepare()
        assert_usable("s3://private")
