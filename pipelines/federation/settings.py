"""Defines how a command talks to the app that Flower starts: through files in a scratch folder."""

import os
from pathlib import Path

from ...core.documents import Document
from ...core.spec import Spec

SCRATCH_VARIABLE = "USERFOLD_FEDERATION_SCRATCH"

SETTINGS_FILE = "settings.json"  # the command writes the app's settings here
EVENTS_FILE = "events"  # the server's app appends its progress events here
ERRORS_FILE = "errors"  # a site's app appends its error messages here
DONE_FILE = "done"  # a site's app creates this when the run is over


class ServerSettings(Document):
    """Holds the arguments of `userfold federate server` that its app needs."""

    spec: Spec
    store: str
    run: str
    force: bool
    sites: int  # how many must join
    wait: float  # how many seconds they have to join


def scratch_folder() -> Path:
    """Returns the scratch folder of the command that started this app."""
    return Path(os.environ[SCRATCH_VARIABLE])
