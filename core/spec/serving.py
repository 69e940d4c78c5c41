"""The `serving` section."""

from pydantic import Field

from .cluster import Name
from .section import Section


class Serving(Section):
    service: Name | None = Field(
        None, description="A running InferenceService, to be pointed at each live version."
    )
    namespace: Name | None = Field(None, description="Its namespace. By default, the run's own.")
    service_account: Name = Field(
        "userfold-serving", description="Lets KServe read the store, in the published manifest."
    )
