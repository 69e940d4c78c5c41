"""How a command tells the app that Flower starts what to do: by a file, named in a variable."""

from ...core.documents import Document
from ...core.spec import Spec

SETTINGS_VARIABLE = "USERFOLD_FEDERATION_ORDER"


class ServerSettings(Document):
    spec: Spec
    store: str
    run: str
    force: bool
    sites: int
    wait: float  # seconds, for them to join
