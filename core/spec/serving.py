"""The `serving` section says where the live model is deployed."""

from pydantic import Field

from .cluster import Name
from .section import Section


class Serving(Section):
    """These settings connect the model to KServe."""

    service: Name | None = Field(
        None,
        description="The name of a running KServe InferenceService. It is updated to serve each "
        "version that goes live.",
    )
    namespace: Name | None = Field(
        None,
        description="The namespace of the InferenceService. By default, it is the run's namespace.",
    )
    service_account: Name = Field(
        "userfold-serving",
        description="The service account with which KServe reads the store. It is named in the "
        "published InferenceService manifest.",
    )
