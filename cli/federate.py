"""Defines `userfold federate`, for federated training across real sites."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option, Typer

from ..core.errors import InputError
from ..core.locations import DEFAULT_STORE, absolute
from ..core.spec import load_spec
from .options import AsJson, Force, Overrides, SpecFile, StoreUri

app = Typer(help="Train across sites that keep their own data.", no_args_is_help=True)

Insecure = Annotated[bool, Option("--insecure", help="Connect without TLS, and require no token.")]


def _require_flower() -> None:
    if not find_spec("flwr"):
        raise InputError(
            "This command needs Flower. In your clone of userfold, run: pip install '.[federated]'"
        )


def _parse_address(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    raise InputError(f"{text!r} is not an address. Write it as host:9092.")


@app.command()
def server(
    spec: SpecFile,
    sites: Annotated[int, Option(min=1, help="How many sites to wait for.")],
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="The address on which to listen for sites.")
    ] = "127.0.0.1:9092",
    cert: Annotated[Path | None, Option(exists=True, help="The TLS certificate, as PEM.")] = None,
    key: Annotated[
        Path | None, Option(exists=True, help="The certificate's private key, as PEM.")
    ] = None,
    insecure: Insecure = False,
    wait: Annotated[
        float, Option(min=1, help="How many seconds the sites have to join and split their data.")
    ] = 3600,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Coordinate one federated run. The sites do all the work that needs their data."""
    # The server only averages weights, so it needs no GPU.
    job = load_spec(spec, [*(overrides or []), "train.device=cpu"])
    _require_flower()
    from ..pipelines.federation.hosting import (
        ServerSettings,
        host_server,
        read_token,
        require_trainable_at_sites,
    )
    from ..pipelines.local_run.progress_display import progress_display
    from ..pipelines.local_run.runner import new_run_id
    from .display import print_result

    require_trainable_at_sites(job)
    token = read_token(insecure)
    tls_files = (cert, key) if cert and key else None
    if insecure == bool(tls_files):
        raise InputError("Give either --cert and --key for TLS, or --insecure, but not both.")
    settings = ServerSettings(
        spec=job, store=absolute(store), run=new_run_id(), force=force, sites=sites, wait=wait
    )
    with progress_display() as listener:
        result = host_server(settings, _parse_address(listen), tls_files, token, listener)
    print_result(job.name, result, as_json)


@app.command()
def client(
    spec: SpecFile,
    name: Annotated[str, Option(help="This site's name.")],
    server: Annotated[str, Option(metavar="HOST:PORT", help="The server's address.")],
    ca_file: Annotated[
        Path | None,
        Option(exists=True, help="The private CA that signed the server's certificate, as PEM."),
    ] = None,
    insecure: Insecure = False,
    wait: Annotated[
        float, Option(min=1, help="How many seconds to wait for a server that does not answer.")
    ] = 86_400,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
) -> None:
    """Take part in one run, with this site's data and store."""
    job = load_spec(spec, overrides or [])
    _require_flower()
    from ..core.io.input_files import find_inputs
    from ..pipelines.federation.hosting import host_site, read_token, require_trainable_at_sites

    require_trainable_at_sites(job)
    token = read_token(insecure)
    _parse_address(server)
    if not job.sources():
        find_inputs(job.data)  # reports a wrong path before waiting for the server
    print(f"{name} is waiting for {server}, for up to {wait:,.0f} seconds.", flush=True)
    scheme = "http" if insecure else "https"
    host_site(name, job, store, f"{scheme}://{server}", ca_file, token, wait)
    print("The run is over.")
