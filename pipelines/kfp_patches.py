"""Everything that changes kfp's behaviour or uses its internals. Check this on a kfp upgrade."""

import shlex
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import kfp
from kfp.local import subprocess_task_handler

_REQUEST_SECONDS = (10, 120)  # to connect, and to answer


def patch_local_runner(run_task: Callable[[list[str], dict[str, str]], int | None]) -> None:
    """Changes how `kfp.local` starts Python, for the rest of this process.

    `run_task` gets each command and its variables first, and returns None to leave it to KFP.
    """
    run_in_new_process = subprocess_task_handler.run_local_subprocess

    def run(full_command: list[str], env_vars: dict[str, str]) -> int:
        status = run_task(full_command, env_vars)
        return run_in_new_process(full_command, env_vars) if status is None else status

    subprocess_task_handler.run_local_subprocess = run
    subprocess_task_handler.replace_python_executable = _use_python


def _use_python(full_command: list[str], new_executable: str) -> list[str]:
    """KFP's own version rewrites "python3" in arguments too, and breaks on a path with a space."""
    # -P keeps a numpy.py or a userfold/ in the working directory from shadowing the real one.
    start = f"{shlex.quote(new_executable)} -P -m kfp."
    return [part.replace("python3 -m kfp.", start) for part in full_command]


def remove_optional_secret_fields(pod: dict[str, Any]) -> None:
    """The SDK writes `optional` for each secret, and backends before 2.15 refuse that field."""
    for secret in (*pod.get("secretAsEnv", []), *pod.get("secretAsVolume", [])):
        secret.pop("optional", None)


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
