"""Reads the S3 server's address, region and credentials, from the usual AWS settings."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from minio.credentials.providers import Provider, StaticProvider
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from ..errors import InputError

_STATIC_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_REGION_IN_HOST = re.compile(r"s3(?:-fips)?[.-](?:dualstack\.)?([a-z]{2}(?:-[a-z]+)+-\d+)\.")


class S3Settings(NamedTuple):
    """Holds all that is needed to connect to an S3 server."""

    endpoint: str  # as scheme://host:port
    region: str
    credentials: Provider
    credentials_source: str  # what to check when the server refuses them
    ca_bundle: str | None
    proxy: Url | None


def read_s3_settings(root: str, environment: Mapping[str, str]) -> S3Settings:
    """Static keys come first. Without them, botocore looks for a profile or a role."""
    variables = {name: value.strip() for name, value in environment.items() if value.strip()}
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    ca_bundle = variables.get("AWS_CA_BUNDLE")
    if any(name in variables for name in _STATIC_KEYS):
        # Keys alone are more likely MinIO's than Amazon's, so they are not sent to Amazon unasked.
        if not endpoint or not all(name in variables for name in _STATIC_KEYS):
            raise _missing_variables_error(root, variables)
        access_key, secret_key = (variables[name] for name in _STATIC_KEYS)
        credentials: Provider = StaticProvider(
            access_key, secret_key, variables.get("AWS_SESSION_TOKEN")
        )
        source = ", ".join(_STATIC_KEYS)
        profile_region = None
    else:
        from .aws_credentials import find_aws_identity  # botocore is slow to import

        identity = find_aws_identity(endpoint, region)
        if identity is None:
            raise _missing_variables_error(root, variables)
        credentials = identity
        source = identity.source
        profile_region = identity.region
        ca_bundle = ca_bundle or identity.ca_bundle
        endpoint = endpoint or identity.endpoint
    endpoint = _checked_endpoint(endpoint)
    if ca_bundle and not Path(ca_bundle).is_file():
        raise InputError(f"AWS_CA_BUNDLE must name a PEM file, and {ca_bundle[:80]!r} is not one.")
    region = _choose_region(endpoint, region, profile_region)
    return S3Settings(endpoint, region, credentials, source, ca_bundle, _proxy_for(endpoint))


def _proxy_for(endpoint: str) -> Url | None:
    """Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY, as the AWS command line does."""
    scheme, _, host = endpoint.partition("://")
    address = getproxies().get(scheme)
    if not address or proxy_bypass(host):
        return None
    with suppress(LocationParseError):  # its text would quote the proxy's password
        proxy = parse_url(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise InputError(
        f"{scheme.upper()}_PROXY must look like http://host:3128. Correct it, or add the store's "
        "host to NO_PROXY."
    )


def is_amazon(endpoint: str) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn"))


def _choose_region(endpoint: str, from_variable: str | None, from_profile: str | None) -> str:
    match = _REGION_IN_HOST.search(endpoint)
    from_host = match[1] if match else None
    if from_host and is_amazon(endpoint):  # Amazon accepts no other
        return from_host
    return from_variable or from_host or from_profile or "us-east-1"


def _checked_endpoint(endpoint: str) -> str:
    parts = urlsplit(endpoint)
    if parts.scheme not in ("http", "https") or not parts.netloc or parts.username:
        raise InputError("AWS_ENDPOINT_URL must look like http://host:9000 or https://host.")
    return f"{parts.scheme}://{parts.netloc}"


def _missing_variables_error(root: str, variables: Mapping[str, str]) -> InputError:
    unset = [name for name in ("AWS_ENDPOINT_URL", *_STATIC_KEYS) if name not in variables]
    message = f"To reach {root}, set {', '.join(unset)} in the environment."
    if "AWS_ENDPOINT_URL" in unset:
        message += " Amazon's own endpoint is https://s3.REGION.amazonaws.com."
    if all(name in unset for name in _STATIC_KEYS):
        message += (
            " Instead of keys you can set AWS_PROFILE, use a web identity or container role, or "
            "allow the machine's own role with AWS_EC2_METADATA_DISABLED=false."
        )
    return InputError(message)
