"""Restores a model's versions, its live pointer and what is served, from intact copies."""

from collections.abc import Callable

from ..documents import DamagedFile
from ..registry.versions import Registry, restore_version
from .deployment import last_finished_version, restore_deployment


def repair_model(registry: Registry, log_message: Callable[[str], None]) -> None:
    """Raises DamagedFile if the live version cannot be restored."""
    for number in registry.numbers():
        for path in restore_version(registry, number):
            log_message(f"Restored {registry.store.uri(path)}.")
    _repair_pointer(registry, log_message)
    live_number = registry.live_number()
    for number in registry.numbers():
        damage = _lasting_damage(registry, number) if number != live_number else None
        if damage:
            log_message(
                f"{damage} Version {number} cannot be used until you restore it from a backup."
            )
    if live_number is None:
        log_message(f"No version of {registry.name} is live.")
        return
    damage = _lasting_damage(registry, live_number)
    if damage:
        raise DamagedFile(
            f"{damage} Restore it from a backup, or give up version {live_number} with "
            f"`{registry.command('rollback')}`. The last intact version then goes live. If there "
            "is none, the next run's model is judged as a first model."
        )
    restore_deployment(registry, log_message)
    log_message(f"{registry.name}@{live_number} is live and intact.")


def _repair_pointer(registry: Registry, log_message: Callable[[str], None]) -> None:
    try:
        registry.pointer()
    except DamagedFile:
        number = last_finished_version(registry)
        if number is None:
            raise DamagedFile(
                "live.json cannot be read, and no finished deployment tells which version was "
                f"live. Choose one of {registry.numbers()}, and run "
                f"`{registry.command('promote', 'VERSION')}`."
            ) from None
        registry.rebuild_pointer(number)
        log_message(
            f"Restored live.json, with version {number}, which was the last to be deployed."
        )


def _lasting_damage(registry: Registry, number: int) -> str | None:
    damage = registry.find_damage(number)
    return damage and damage.replace(registry.how_to_repair, "The store has no intact copy.")
