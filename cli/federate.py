"""Commands for federated training across real sites."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option, Typer

from ..core.errors import InputError
from ..core.locations import DEFAULT_STORE, absolute
from ..core.spec import Spec, load_spec
from .options import AsJson, Force, Overrides, SpecFile, StoreUri

app = Typer(help="Train across sites that keep their own data.", no_args_is_help=True)

Insecure = Annotated[bool, Option("--insecure", help="No TLS, and no token needed.")]
_TOKEN = "USERFOLD_FEDERATION_TOKEN"


def _prepare(file: Path, overrides: list[str] | None, insecure: bool) -> tuple[Spec, str]:
    spec, token = load_spec(file, overrides or []), os.environ.get(_TOKEN, "").strip()
    if not find_spec("flwr"):
        raise InputError("This needs Flower. In the clone, run: pip install '.[federated]'")
    if not spec.train.federated:
        raise InputError("The spec is not federated. Add train: {federated: {rounds: 20}}.")
    if spec.data.samples or spec.train.federated.partition:
        raise InputError("Real sites take neither data.samples nor a partition. Remove it.")
    if not (token or insecure) or not token.isascii():
        raise InputError(
            f"Set {_TOKEN} to one secret on all sides: `openssl rand -hex 20` makes one."
        )
    return spec, token


def _address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{text!r} is not an address. Write it as host:9092.")


@app.command()
def server(
    spec: SpecFile,
    sites: Annotated[int, Option(min=1, help="How many sites to wait for.")],
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where they connect.")
    ] = "127.0.0.1:9092",
    cert: Annotated[Path | None, Option(exists=True, help="The TLS certificate, as PEM.")] = None,
    key: Annotated[Path | None, Option(exists=True, help="Its private key.")] = None,
    insecure: Insecure = False,
    wait: Annotated[float, Option(min=1, help="Seconds for the sites to join and split.")] = 3600,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline once, with the sites doing all that needs rows."""
    job, token = _prepare(
        spec, [*(overrides or []), "train.device=cpu"], insecure
    )  # it only averages
    identity = (cert, key) if cert and key else None
    if (identity is None) != insecure:
        raise InputError("Give --cert and --key for TLS, or else --insecure.")
    from ..pipelines.federation.server_host import host_server
    from ..pipelines.federation.settings import ServerSettings
    from ..pipelines.local_run.runner import new_run_id
    from .display import print_result, showing_progress

    order = ServerSettings(
        spec=job, store=absolute(store), run=new_run_id(), force=force, sites=sites, wait=wait
    )
    with showing_progress() as listener:
        result = host_server(order, _address(listen), identity, token, listener)
    print_result(job.name, result, as_json)


@app.command()
def client(
    spec: SpecFile,
    name: Annotated[str, Option(help="This site's name.")],
    server: Annotated[str, Option(metavar="HOST:PORT", help="The server's address.")],
    ca_file: Annotated[Path | None, Option(exists=True, help="A private CA, as PEM.")] = None,
    insecure: Insecure = False,
    store: StoreUri = DEFAULT_STORE,
    overrides: Overrides = None,
) -> None:
    """Take part in one run, with this site's data and store."""
    job, token = _prepare(spec, overrides, insecure)
    _address(server)
    from ..core.tables.source import find_inputs
    from ..pipelines.federation.site_host import host_site

    find_inputs(job.data)  # a wrong path should not wait for the server
    print(f"{name} is waiting for {server}.", flush=True)
    host_site(name, job, store, f"{'http' if insecure else 'https'}://{server}", ca_file, token)
    print("The run is over.")
