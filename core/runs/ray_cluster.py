"""Runs the functions that are given to `map_parts` on the workers of a Ray cluster.

A function travels with all that it refers to. Stores and progress bars are replaced on the way by
the worker's own, and what happened to those comes back with the result. A task only writes files
whose names and content follow from its part, so Ray may repeat it after a worker has died.
"""

import io
import logging
import os
import pickle
import secrets
import signal
import site
import tempfile
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..environment import with_variables
from ..errors import Failure, InputError
from ..io.files import SourceFile
from ..io.scratch import scratch_folder
from ..locations import S3
from ..parallel import current_cluster, on_cluster, on_one_core
from ..plugins import importing_afresh, source_files_by_name
from ..progress import ProgressBar, emit, listening
from ..store import Store, open_store
from ..store.outages import WAIT_VARIABLE, waiting_for_store
from .steps import code_version

LOCAL = "local"
_RETRIES = 3
_TASKS_AHEAD_PER_CPU = 3
_SECONDS_TO_CANCEL = 60
#: Ray's sockets lie 65 characters below its folder, and a socket's path has at most 107.
_LONGEST_TEMPORARY_FOLDER = 28
#: Without the second, a head tells Ray's makers that its statistics are off.
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
#: Even then, a head asks metadata servers which cloud it is on, unless its home has this file.
CLUSTER_CONFIG_FILE, EMPTY_CLUSTER_CONFIG = "ray_bootstrap_config.yaml", "{}"
_LOCAL_VARIABLES = NO_USAGE_REPORTS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on loopback.
    "RAY_AUTH_MODE": "token",
}


@contextmanager
def using_ray(address: str | None) -> Iterator["RayCluster | None"]:
    """Runs the data steps and scoring on the Ray cluster at `address` or, with None, on threads.

    `local` starts a private Ray and stops it afterwards. `auto` is the cluster of this machine.
    """
    if address is None:
        yield None
        return
    with ExitStack() as stack:
        ray = _start_private_ray(stack) if address == LOCAL else _connect(address, {})
        stack.callback(ray.shutdown)
        cluster = RayCluster(ray)
        with on_cluster(cluster):
            yield cluster


def _start_private_ray(stack: ExitStack) -> ModuleType:
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # keeps other accounts out
    stack.enter_context(with_variables(_LOCAL_VARIABLES | token))
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_FOLDER else "/tmp"
    folder = stack.enter_context(
        tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)
    )
    options = {
        "include_dashboard": False,
        "_temp_dir": folder,
        "runtime_env": {"env_vars": {"HOME": str(Path.home())}},  # Workers may need ~/.aws.
    }
    with with_variables(quiet_home(Path(folder))):
        return _connect(LOCAL, options)


def quiet_home(folder: Path) -> dict[str, str]:
    """Returns variables with which Ray's head asks no metadata server which cloud it is on."""
    (folder / CLUSTER_CONFIG_FILE).write_text(EMPTY_CLUSTER_CONFIG)
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


def _connect(address: str, options: dict[str, Any]) -> ModuleType:
    try:
        import ray
        from ray.exceptions import RayError
    except ImportError:
        raise InputError("Ray is not installed. Run: pip install 'userfold[ray]'") from None
    if ray.is_initialized():
        raise InputError("This process is connected to Ray already. Call ray.shutdown() first.")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        ray.shutdown()
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot use Ray at {address}: {cause}. Give the head's HOST:PORT from one of the "
            "cluster's nodes, or ray://HOST:10001 from elsewhere. All machines need the same "
            "versions of Python and Ray, and the same RAY_AUTH_TOKEN."
        ) from None
    finally:
        if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Ray's would skip a step's cleanup.
            signal.signal(signal.SIGTERM, on_sigterm)
    return ray


class _Needs(NamedTuple):
    """Lists what a worker must have before it runs a step's functions."""

    model_name: str = ""
    local_paths: tuple[str, ...] = ()
    class_paths: tuple[str, ...] = ()
    code: tuple[tuple[str, bytes], ...] = ()  # the files that define those classes


def share_with_workers(
    store: Store, run_folder: str, files: Iterable[SourceFile], class_paths: Iterable[str] = ()
) -> None:
    """Tells the workers, if there are any, which files and classes the running step reads."""
    cluster = current_cluster()
    if isinstance(cluster, RayCluster):
        # A run's folder has a name of its own, so no other store at the same path has it.
        uris = [store.uri(run_folder), *(file.uri for file in files)]
        class_paths = tuple(class_paths)
        cluster.needs = _Needs(
            model_name=run_folder.partition("/")[0],
            local_paths=tuple(uri for uri in uris if not uri.startswith(S3)),
            class_paths=class_paths,
            code=tuple(source_files_by_name(class_paths).items()),
        )


class _Reply(NamedTuple):
    result: Any
    error: BaseException | None
    events: list[dict[str, Any]]
    #: By an object's number: the files that a store has written, or how far a bar has advanced.
    effects: dict[int, Any]
    usage: dict[str, float]


class RayCluster:
    def __init__(self, ray: ModuleType) -> None:
        self._ray = ray
        self.needs = _Needs()
        #: Each node's `rows`, `bytes` read and `cpu_seconds` so far, by the node's id.
        self.work: dict[str, Counter[str]] = defaultdict(Counter)
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")
        self._task = remote(_task_function(code_version()))

    def map(self, function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        """Yields the results in order. Only a few for each CPU wait at any time."""
        ray, parts = self._ray, list(parts)
        if not parts:
            return
        content, local_objects = _pack(function)
        # Ray logs a runtime environment, but not a task's arguments.
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("AWS_") or name == WAIT_VARIABLE
        }
        shared = ray.put(pickle.dumps((self.needs, content)))
        cpus = int(ray.cluster_resources().get("CPU", 0))
        if not cpus:
            emit("waiting", "The Ray cluster has no CPUs yet. Waiting for a worker to join.")
        pending: deque[Any] = deque()
        try:
            for part in parts:
                pending.append(self._task.remote(shared, pickle.dumps(part), variables))
                if len(pending) > _TASKS_AHEAD_PER_CPU * cpus:
                    yield self._receive(pending, local_objects)
                    cpus = int(ray.cluster_resources().get("CPU", 0))
            while pending:
                yield self._receive(pending, local_objects)
        finally:
            self._cancel(list(pending))

    def _receive(self, pending: deque[Any], local_objects: list[Store | ProgressBar]) -> Any:
        try:
            node, content = self._ray.get(pending[0])
        except self._ray.exceptions.RayError as error:
            raise Failure(
                f"Ray could not finish a part of the work ({type(error).__name__}). If its "
                "workers keep dying, give them more memory: 2 GiB for each CPU."
            ) from None
        pending.popleft()
        if content is None:
            raise InputError(
                "A Ray worker has other userfold code than this machine, or none. Install the same "
                "release of userfold on every node."
            )
        reply: _Reply = pickle.loads(content)
        for event in reply.events:
            emit(**event)
        if reply.error:
            raise reply.error
        self.work[node].update(reply.usage)
        for number, effect in reply.effects.items():
            target = local_objects[number]
            if isinstance(target, Store):
                target.add_written(effect)
            else:
                target.advance(effect)
                self.work[node]["rows"] += effect
        return reply.result

    def _cancel(self, tasks: list[Any]) -> None:
        """Waits for the tasks to stop, so that none writes into a folder that has been removed."""
        if tasks:
            with suppress(self._ray.exceptions.RayError, ConnectionError):
                for task in tasks:
                    self._ray.cancel(task)
                self._ray.wait(tasks, num_returns=len(tasks), timeout=_SECONDS_TO_CANCEL)


def _task_function(expected_code: str) -> Callable[..., tuple[str, bytes | None]]:
    """A nested function is sent whole, so it also runs on a node that lacks this module."""
    module_name = __name__

    def userfold_task(
        shared: bytes, part: bytes, variables: dict[str, str]
    ) -> tuple[str, bytes | None]:
        from importlib import import_module

        node = import_module("ray").get_runtime_context().get_node_id()
        try:
            module = import_module(module_name)
        except ImportError:
            return node, None
        if module.code_version() != expected_code:
            return node, None
        return node, module.run_on_worker(shared, part, variables)

    return userfold_task


def _pack(function: Callable[[Any], Any]) -> tuple[bytes, list[Store | ProgressBar]]:
    """Returns the function's bytes, and the objects that stay in this process."""
    from ray.cloudpickle.cloudpickle import CloudPickler

    local_objects: list[Store | ProgressBar] = []

    class Packer(CloudPickler):
        def persistent_id(self, obj: Any) -> tuple[int, str | None] | None:
            if not isinstance(obj, Store | ProgressBar):
                return None
            if obj not in local_objects:
                local_objects.append(obj)
            return local_objects.index(obj), obj.root if isinstance(obj, Store) else None

    buffer = io.BytesIO()
    Packer(buffer).dump(function)
    return buffer.getvalue(), local_objects


class _Tally:
    """Stands in for a progress bar."""

    def __init__(self) -> None:
        self.amount = 0

    def advance(self, amount: int = 1) -> None:
        self.amount += amount


class _Unpacker(pickle.Unpickler):
    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._objects: dict[int, Store | _Tally] = {}

    def persistent_load(self, pid: tuple[int, str | None]) -> Store | _Tally:
        number, root = pid
        if number not in self._objects:
            self._objects[number] = open_store(root) if root else _Tally()
        return self._objects[number]

    def effects(self, folder: str) -> dict[int, Any]:
        return {
            number: target.written_files(folder) if isinstance(target, Store) else target.amount
            for number, target in self._objects.items()
        }


def run_on_worker(shared: bytes, part: bytes, variables: dict[str, str]) -> bytes:
    """Runs one task. An error is part of the reply, so that Ray neither logs nor rewords it."""
    needs, content = pickle.loads(shared)
    unpacker, events = _Unpacker(content), []
    result = error = None
    before = _usage()
    try:
        _require_visible(needs.local_paths)
        with (
            with_variables(variables),
            listening(events.append),
            waiting_for_store(),
            on_one_core(),
            _with_own_classes(needs),
        ):
            result = unpacker.load()(pickle.loads(part))
    except (Failure, OSError, MemoryError) as known:
        error = known
    except Exception:
        error = RuntimeError(f"A Ray worker crashed.\n{traceback.format_exc()}")
    effects = unpacker.effects(needs.model_name)
    usage = {name: amount - before[name] for name, amount in _usage().items()}
    return pickle.dumps(_Reply(result, error, events, effects, usage))


def _usage() -> dict[str, float]:
    usage = {"cpu_seconds": time.process_time()}
    with suppress(OSError):  # Only Linux tells.
        usage["bytes"] = int(Path("/proc/self/io").read_text().split()[1])
    return usage


def _require_visible(paths: tuple[str, ...]) -> None:
    missing = next((path for path in paths if not Path(path).exists()), None)
    if missing:
        raise InputError(
            f"A Ray worker cannot see {missing}. Keep the store and the data on S3, or in folders "
            "that every node mounts at the same path."
        )


@contextmanager
def _with_own_classes(needs: _Needs) -> Iterator[None]:
    if not needs.code:
        yield
        return
    with scratch_folder() as folder:
        for name, content in needs.code:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        with importing_afresh(list(needs.class_paths), folder):
            yield
