"""Records that nobody expects a model to run again, so that `status` stops flagging it."""

from collections.abc import Iterable

from ..documents import Document
from ..runs.run import Run, ScoringRun
from ..store import Store


class Retirement(Document):
    """Is stored as `retired.json`. It names runs and no time, because machines' clocks differ."""

    runs: list[str]  # the ids of all that the model had, of retraining and of scoring

    def covers(self, run_ids: Iterable[str]) -> bool:
        """Returns False if one of these runs came after the retirement."""
        return set(run_ids) <= set(self.runs)


def retire_model(store: Store, name: str) -> None:
    runs = {run_id for kind in (Run, ScoringRun) for run_id in store.folders(f"{name}/{kind.AREA}")}
    store.write(_path(name), Retirement(runs=sorted(runs)).to_bytes())


def find_retirement(store: Store, name: str) -> Retirement | None:
    """A damaged record counts as none, so the model is watched until it is retired again."""
    return store.find_intact(_path(name), Retirement)


def _path(name: str) -> str:
    return f"{name}/retired.json"
