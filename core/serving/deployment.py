"""Deploys the live version. No other module changes what Triton or KServe serve."""

from collections.abc import Callable
from typing import Annotated

from ..documents import (
    STORED,
    ChecksummedDocument,
    DamagedFile,
    explaining_damage,
    fingerprint,
    stored_as,
)
from ..errors import Failure
from ..registry.versions import Registry
from ..spec.operations import Serving
from .kserve import NotOurService, point_service
from .published_files import find_problems, manifest_path, storage_uri, write_files

Warn = Callable[[str], None]

_NO_SETTINGS = Serving.model_validate({})


class Deployment(ChecksummedDocument):
    """Records what is served, and is stored as `published.json`."""

    version: int | None = None  # the last one that was completely deployed
    #: This is false while a deployment is under way, and after one has failed.
    is_finished: Annotated[bool, stored_as("is_settled")] = False
    settings: Serving
    namespace: str | None = None  # where the service was found, for a rollback from elsewhere
    found_from: str | None = None  # the store's location at that time
    owner: str = ""  # tells this store from another one with the same URI
    checksums: dict[str, str] = {}  # of the published files, by path

    def serves(self, number: int) -> bool:
        return self.is_finished and self.version == number

    def has_found_service(self, registry: Registry) -> bool:
        """Returns False also in a copy of the store that found it."""
        return self.namespace is not None and self.found_from in (None, registry.store.root)

    def change_settings(self, settings: Serving) -> None:
        if settings.service != self.settings.service:
            self.namespace = None
        self.settings = settings


def deployed_version(registry: Registry) -> int | None:
    with explaining_damage(registry.how_to_repair):
        deployment = registry.store.find(_record_path(registry), Deployment)
    return deployment.version if deployment else None


def last_finished_version(registry: Registry) -> int | None:
    """Returns the version that is served, or None if that is uncertain."""
    deployment = _load(registry, warn=lambda _: None)
    return deployment.version if deployment.is_finished else None


def deploy(registry: Registry, warn: Warn) -> Deployment:
    """Makes servers follow a person's promotion or rollback, with the recorded settings."""
    deployment = _load(registry, warn)
    deployment.is_finished = False  # the service may have been changed by hand since
    if error := _catch_up(registry, deployment):
        raise _not_served(registry, error)
    return deployment


def deploy_promotion(registry: Registry, settings: Serving, warn: Warn) -> None:
    """Makes servers follow a run's promotion. A spec without a service keeps the recorded one."""
    deployment = _load(registry, warn)
    recorded_service = deployment.settings.service
    if settings.service or (not recorded_service and settings != _NO_SETTINGS):
        deployment.change_settings(settings)
    if recorded_service not in (None, deployment.settings.service):
        warn(f"serving.service has changed, so {recorded_service} keeps the model that it has.")
    deployment.is_finished = False
    error = _catch_up(registry, deployment)
    if error is None:
        return
    is_ours = deployment.has_found_service(registry) and not isinstance(error, NotOurService)
    if settings.service or is_ours:
        raise _not_served(registry, error)
    # Without this, a service that was deleted or never ours would fail every later promotion.
    warn(f"The spec names no service, and {recorded_service} is no longer updated: {error}")
    deployment.change_settings(settings)
    _catch_up(registry, deployment)


def finish_deployment(registry: Registry, settings: Serving, warn: Warn) -> None:
    """Completes an interrupted promotion or rollback, and restores damaged files.

    The run that calls this may yet be rejected, so its settings replace no working ones.
    """
    number = registry.live_number()
    if number is None:
        return
    deployment = _load(registry, warn)
    has_failed = not deployment.serves(number) and not deployment.has_found_service(registry)
    if settings.service and (has_failed or not deployment.settings.service):
        deployment.change_settings(settings)
        _save(registry, deployment)
        if deployment.serves(number):
            warn(
                f"The service {settings.service} will follow the next promotion or rollback. To "
                f"point it at the live version now, run `{registry.command('promote', number)}`."
            )
    elif settings not in (_NO_SETTINGS, deployment.settings):
        warn("The spec's serving settings have changed. They apply when a run promotes a model.")
    _restore_files(registry, deployment, warn)
    error = _catch_up(registry, deployment)
    if error:  # the run goes on, and tries again if it promotes a model
        warn(str(_not_served(registry, error)))


def restore_deployment(registry: Registry, warn: Warn) -> None:
    """Publishes the live version again if the record or a file that servers read is damaged."""
    deployment = _load(registry, warn)
    _restore_files(registry, deployment, warn)
    if error := _catch_up(registry, deployment):
        raise _not_served(registry, error)


def warn_if_unfinished(registry: Registry, warn: Warn) -> None:
    number = registry.live_number()
    if number and not _load(registry, warn).serves(number):
        warn(
            f"{registry.name}@{number} is live in the store, but may not be served. To deploy it, "
            f"run `{registry.command('promote', number)}`."
        )


def _record_path(registry: Registry) -> str:
    return f"{registry.name}/serving/published.json"


def _save(registry: Registry, deployment: Deployment) -> None:
    registry.store.write(_record_path(registry), deployment.to_bytes())


def _load(registry: Registry, warn: Warn) -> Deployment:
    """Returns the record. A lost one is made again, with the service that versions last named."""
    store, path = registry.store, _record_path(registry)
    try:
        return Deployment.from_bytes(store.read_verified(path, None), store.uri(path))
    except DamagedFile as error:
        if store.size(manifest_path(registry)):  # or else nothing has been deployed yet
            warn(f"{error} The serving settings are taken from the versions' specs.")
    for number in reversed(registry.numbers()):
        version = registry.readable_version(number)
        if version and version.spec.get("serving", {}).get("service"):
            settings = Serving.model_validate(version.spec["serving"], context=STORED)
            return Deployment(settings=settings)
    return Deployment(settings=_NO_SETTINGS)


def _restore_files(registry: Registry, deployment: Deployment, warn: Warn) -> None:
    number = registry.live_number()
    if number and deployment.serves(number):
        problems = find_problems(registry, number, deployment.checksums)
        if problems:
            _write_files(registry, number, deployment)
            _save(registry, deployment)
        for problem in problems:
            warn(f"{problem} It has been written again.")


def _catch_up(registry: Registry, deployment: Deployment) -> Failure | None:
    """Deploys the live version unless that is done. Returns why the service failed to follow."""
    # This repeats until it has caught up, because the pointer may move while it writes.
    for _ in registry.store.swap_attempts(_record_path(registry)):
        number = registry.live_number()
        if number is None or deployment.serves(number):
            return None
        deployment.is_finished = False
        _save(registry, deployment)
        _write_files(registry, number, deployment)
        try:
            _point_service(registry, number, deployment)
        except Failure as error:
            return error
        deployment.version = number
        deployment.is_finished = True
        _save(registry, deployment)


def _write_files(registry: Registry, number: int, deployment: Deployment) -> None:
    if not deployment.owner:
        # A run's id is random, and the oldest one gives the same owner again if the record is lost.
        versions = filter(None, map(registry.readable_version, registry.numbers()))
        deployment.owner = fingerprint(next(versions).run)
    deployment.checksums = write_files(registry, number, deployment.settings, deployment.owner)


def _point_service(registry: Registry, number: int, deployment: Deployment) -> None:
    settings = deployment.settings
    if settings.service:
        namespace = settings.namespace or deployment.namespace
        uri = storage_uri(registry, number)
        deployment.namespace = point_service(settings.service, namespace, uri, deployment.owner)
        deployment.found_from = registry.store.root


def _not_served(registry: Registry, error: Failure) -> Failure:
    number = registry.live_number()
    return type(error)(
        f"{registry.name}@{number} is live in the store, but not served: {error} Then run: "
        f"{registry.command('promote', number)}"
    )
