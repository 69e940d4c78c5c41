"""Adjusts kfp's client through its internals. Check this on a kfp upgrade."""

from types import SimpleNamespace
from typing import Any

import kfp

_REQUEST_SECONDS = (10, 120)  # to connect, and to answer


class Client(kfp.Client):
    """The stock client, with a time limit on requests and no surprises in its constructor."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # The stock client offers no time limit, and would wait forever.
        self._api_client: Any = self._healthz_api.api_client
        send = self._api_client.request

        def send_with_time_limit(*arguments: Any, **keywords: Any) -> Any:
            return send(*arguments, **keywords | {"_request_timeout": _REQUEST_SECONDS})

        self._api_client.request = send_with_time_limit

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Only the constructor calls this, and the stock one retries a 401 for 25 s."""
        return SimpleNamespace(multi_user=False)

    def get_user_namespace(self) -> None:
        """The stock one would take a namespace from a file that an earlier program saved."""

    def get_text(self, path: str, query: dict[str, str] | None = None) -> str:
        """Returns the raw reply to a GET, for what the generated client leaves out."""
        reply = self._api_client.call_api(
            path,
            "GET",
            query_params=query,
            auth_settings=["Bearer"],
            _preload_content=False,
            _return_http_data_only=True,
        )
        return reply.data.decode(errors="replace")
