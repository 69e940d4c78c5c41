"""Retrains for 52 simulated weeks while things change and break: a table, and then a log.

For the table it uses the `userfold` command. After each week, the ONNX file that Triton would be
serving is scored on fresh users, from raw values. soak_log.py plays the log. The exit status is 1
if a promise was broken.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import yaml
from soak_log import play_log
from soak_world import MISSING_MARKER, World

USERFOLD = Path(sys.executable).with_name("userfold")
TOLERANCE = 0.02  # the gate's default
WEEKS_TO_RECOVER = 2
SPEC = {
    "name": "soak",
    "data": {
        "path": "weeks",
        "user": "customer",
        "time": "day",
        "lookback": "6w",
        "missing": [MISSING_MARKER],
    },
    "targets": [{"column": "spend", "task": "regression"}],
    "model": {"name": "mlp", "hidden": [32, 32]},
}

#: The new weights and means of the features, by week.
DRIFTS = {
    12: ([0.2, 0.8, -0.6, 0.9], [0.3, 0, 0, 0]),
    33: ([0.9, 0.1, 0.4, 0.9], [0.3, 0, 0.7, -0.5]),
}
#: How each broken week's export is wrong, and a word that the run must use for the cause.
BROKEN_WEEKS = {
    7: (lambda rows: rows.assign(visits=np.nan), "visits"),
    29: (lambda rows: rows.assign(spend=0.0), "spend"),
    41: (lambda rows: rows.assign(discount=rows.discount * 100), "discount"),
}
IDS_LOSE_ZEROS = 19
DECIMAL_COMMAS = 21  # every file is saved again in another locale, which must change nothing
SPEC_CHANGES = {
    24: ["data.missing=[]"],
    26: ["features.exclude=basket"],
    27: ["features.exclude=basket"],
    28: ["features.exclude=basket"],
    50: ["model.hidden=[64, 64]"],
}
ROLLBACK = 43
DAMAGED_FILES = {
    45: "bundles/*/model.onnx",
    46: "versions/*/version.json",
    47: "serving/triton/*/*/model.onnx",
    48: "assignments.parquet",
}


class Soak:
    """Plays the weeks as an operator who does only what the runs' messages say."""

    def __init__(self, folder: Path, seed: int) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self.world = World(folder / "weeks", seed)
        self.store = folder / "store"
        self.spec_file = folder / "spec.yaml"
        self.spec_file.write_text(yaml.safe_dump(SPEC))
        self.broken_promises: list[str] = []

    def userfold(self, *arguments: object) -> str:
        command = [USERFOLD, *map(str, arguments), "--store", self.store]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def run(self, week: int, *flags: str) -> dict[str, Any]:
        settings = [f"--set={setting}" for setting in SPEC_CHANGES.get(week, [])]
        return json.loads(self.userfold("run", self.spec_file, "--json", *settings, *flags))

    def require(self, condition: bool, week: int, promise: str) -> None:
        if not condition:
            self.broken_promises.append(f"Week {week}: {promise}")

    def play(self, week: int) -> tuple[str, dict[str, Any]]:
        """Returns what happened in the week, and the result of its run."""
        world = self.world
        if week in DRIFTS:
            world.drift(*DRIFTS[week])
        world.advance(week)
        if week in BROKEN_WEEKS:
            break_rows, cause = BROKEN_WEEKS[week]
            world.write(week, break_rows(world.exports[week]))
            return f"{cause} is broken", self.run_broken_export(week, cause)
        if week == IDS_LOSE_ZEROS:
            for number, rows in world.exports.items():
                world.write(number, rows.assign(customer=rows.customer.astype(int)))
            return "ids lose zeros", self.run_broken_export(week, "zeros")
        if week in DAMAGED_FILES:
            return f"bit flip in {DAMAGED_FILES[week]}", self.run_with_damage(week)
        if week == DECIMAL_COMMAS:
            for number, rows in world.exports.items():
                world.write(number, rows, sep=";", decimal=",")
        result = self.run(week)
        self.require(result.get("outcome") in ("promoted", "rejected"), week, "the run must train")
        if week == ROLLBACK:
            version = self.served_model()[0]
            self.userfold("models", "rollback", "soak")
            self.require(self.served_model()[0] < version, week, "the rollback must be served")
        events = dict.fromkeys(DRIFTS, "drift") | {DECIMAL_COMMAS: "commas", ROLLBACK: "rollback"}
        return events.get(week) or " ".join(SPEC_CHANGES.get(week, [])), result

    def run_broken_export(self, week: int, cause: str) -> dict[str, Any]:
        """Runs on the broken files, which are then corrected in time for the next week."""
        result = self.run(week)
        has_stopped = result.get("outcome") not in ("promoted", "rejected", "unchanged")
        self.require(has_stopped and cause in message(result), week, f"must stop for {cause}")
        for number in self.world.exports if week == IDS_LOSE_ZEROS else [week]:
            self.world.write(number, self.world.exports[number])
        return result

    def run_with_damage(self, week: int) -> dict[str, Any]:
        """Flips a bit in a file of the live version, and repairs it if the run says to."""
        model_folder = self.store / "soak"
        version_file = model_folder / f"versions/{self.served_model()[0]}/version.json"
        bundle = self.store / json.loads(version_file.read_text())["bundle"]
        [file] = [
            path
            for path in model_folder.glob(DAMAGED_FILES[week])
            if "*/" not in DAMAGED_FILES[week]
            or path.parent in (bundle, version_file.parent)
            or "serving" in path.parts
        ]
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 4
        file.write_bytes(content)
        result = self.run(week)
        self.require(file.name in message(result), week, f"the run must name {file.name}")
        if "models repair" in message(result):
            self.userfold("models", "repair", "soak")
            result = self.run(week)
        elif "--force" in message(result):
            result = self.run(week, "--force")
        self.require("outcome" in result, week, "the way out must work")
        return result

    def served_model(self) -> tuple[int, bytes]:
        [file] = self.store.glob("soak/serving/triton/soak/*/model.onnx")
        return int(file.parent.name), file.read_bytes()


def message(result: dict[str, Any]) -> str:
    return json.dumps([result.get(key) for key in ("error", "reason", "warnings")])


def rmse(model: bytes, rows: pd.DataFrame) -> float:
    session = onnxruntime.InferenceSession(model)
    feed = {item.name: rows[[item.name]].to_numpy() for item in session.get_inputs()}
    return float(np.mean((session.run(None, feed)[0][:, 0] - rows.spend) ** 2) ** 0.5)


def play_table(folder: Path, seed: int) -> list[str]:
    """Returns the promises that were broken."""
    soak = Soak(folder, seed)
    for week in range(-4, 1):
        soak.world.advance(week)

    print("week  outcome   verdict        served   RMSE  change  event")
    models: dict[int, bytes] = {}
    changes = []
    for week in range(1, 53):
        event, result = soak.play(week)
        version, models[week] = soak.served_model()
        rows = soak.world.fresh_users()
        loss = rmse(models[week], rows)
        change = loss / rmse(models[max(week - 1, 1)], rows) - 1
        changes.append(change)
        soak.require(change <= TOLERANCE, week, f"the served model got {change:.1%} worse")
        drift_week = week - WEEKS_TO_RECOVER + 1
        if drift_week in DRIFTS:
            gain = 1 - loss / rmse(models[drift_week - 1], rows)
            soak.require(gain > TOLERANCE, week, "a better model must be live after the drift")
            event += f"RMSE is {gain:.1%} below the model's from before the drift"
        outcome, verdict = result.get("outcome", "failed"), result.get("verdict") or ""
        figures = f"{version:6} {loss:6.3f} {change:+7.1%}"
        print(f"{week:4}  {outcome:<10}{verdict:<15}{figures}  {event}", flush=True)

    print(f"The largest rise in RMSE from one served model to the next was {max(changes):.2%}.")
    return soak.broken_promises


def main() -> None:
    worlds = {"table": play_table, "log": play_log}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks/soak"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=worlds)
    options = parser.parse_args()
    broken_promises = []
    for name in [options.only] if options.only else worlds:
        broken_promises += worlds[name](options.folder.absolute() / name, options.seed)
    print("\n".join(broken_promises) or "Every promise was kept.")
    sys.exit(bool(broken_promises))


if __name__ == "__main__":
    main()
