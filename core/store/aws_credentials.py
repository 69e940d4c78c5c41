"""Gets and renews the credentials of AWS profiles and cloud roles, through botocore."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config
from minio.credentials.credentials import Credentials
from minio.credentials.providers import Provider

from ..errors import InputError
from .outages import NoAnswer
from .s3_settings import is_amazon


class AwsIdentity(Provider):
    """Holds the credentials that botocore found, and the settings of their profile."""

    def __init__(self, session: Any, credentials: Any, region: str | None) -> None:
        self._credentials = credentials
        profile = session.get_scoped_config()
        self.source = f"your AWS profile or role ({credentials.method})"
        self.region: str | None = profile.get("region")
        self.ca_bundle: str | None = profile.get("ca_bundle")
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
        self.endpoint: str = (
            services.get("s3", {}).get("endpoint_url")
            or profile.get("endpoint_url")
            or f"https://s3.{region or self.region or 'us-east-1'}.amazonaws.com"
        )

    def retrieve(self) -> Credentials:
        with _explaining_errors():
            try:
                keys = self._credentials.get_frozen_credentials()
            except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
                # On MinIO, the server that hands out roles is the store itself.
                raise NoAnswer(f"no credentials could be fetched: {error}") from None
        return Credentials(keys.access_key, keys.secret_key, keys.token)


def find_aws_identity(endpoint: str | None, region: str | None) -> AwsIdentity | None:
    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _find_identity(endpoint, region, os.getpid(), variables)


@lru_cache(maxsize=4)
def _find_identity(
    endpoint: str | None, region: str | None, *_cache_key: Any
) -> AwsIdentity | None:
    """The result is cached: the store is opened for every file, and a role is assumed once."""
    session = botocore.session.Session()
    if region:
        session.set_config_variable("region", region)  # botocore does not read AWS_REGION
    if endpoint and is_amazon(endpoint) and not os.environ.get("AWS_ENDPOINT_URL_STS"):
        # AWS_ENDPOINT_URL applies to every service, and Amazon's S3 does not hand out roles.
        session.set_config_variable("ignore_configured_endpoint_urls", True)
    session.set_default_client_config(Config(connect_timeout=5, retries={"max_attempts": 2}))
    with _explaining_errors():
        chain = session.get_component("credential_provider")
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "true").lower() != "false":
            chain.remove("iam-role")  # it would ask the cloud's metadata address
        credentials = session.get_credentials()
        return AwsIdentity(session, credentials, region) if credentials else None


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError, OSError) as error:
        raise InputError(
            f"Cannot get AWS credentials: {str(error).rstrip('.')}. Check AWS_PROFILE or the "
            "role, or sign in again."
        ) from None
