"""Takes Online Retail through `init`, and then 12 weekly rounds of `run` and `score`.

It uses only the command line, and the rows as they are published. If the log goes on for a label's
span after the last week, the live model is compared on that span with one trained afresh.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import log_loss

USERFOLD = Path(sys.executable).with_name("userfold")
SPAN = pd.Timedelta(days=90)


def userfold(folder: Path, *arguments: str) -> dict[str, Any]:
    done = subprocess.run([USERFOLD, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout) if "--json" in arguments else {}


def loss_of(scoring: dict[str, Any], log: pd.DataFrame) -> float:
    scores, as_of = pd.read_parquet(scoring["artifacts"]["scores"]), pd.Timestamp(scoring["as_of"])
    stayed = log.CustomerID[log.InvoiceDate.between(as_of, as_of + SPAN, "left")]
    return float(log_loss(~scores.CustomerID.isin(stayed), scores.churned_pred))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="the transactions, as Parquet")
    parser.add_argument("--last-week", type=pd.Timestamp, default=pd.Timestamp("2011-09-09"))
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks/retail-weeks"))
    parser.add_argument("--set", action="append", default=[], help="as for `userfold run`")
    options = parser.parse_args()
    log, folder = pd.read_parquet(options.log), options.folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    flags = ["spec.yaml", "--json", *(f"--set={setting}" for setting in options.set)]

    scoring: dict[str, Any] = {}
    for number, end in enumerate(pd.date_range(end=options.last_week, periods=12, freq="7D")):
        log[log.InvoiceDate < end].to_csv(folder / "retail.csv", index=False)
        if not number:
            columns = ["--user=CustomerID", "--time=InvoiceDate", "--churn=90d"]
            userfold(folder, "init", "retail.csv", *columns)
        run, scoring = userfold(folder, "run", *flags), userfold(folder, "score", *flags)
        outcomes = f"{run['outcome']:<10}{run['verdict'] or '':<15}{scoring['outcome']:<8}"
        print(f"{end:%Y-%m-%d}  {outcomes} version {scoring['version']}", flush=True)
        for warning in [*run["warnings"], *scoring["warnings"], *scoring["decay"]]:
            print(f"    {warning}")

    if options.last_week + SPAN <= log.InvoiceDate.max():
        userfold(folder, "run", *flags, "--store=afresh")
        afresh = loss_of(userfold(folder, "score", *flags, "--store=afresh"), log)
        live = loss_of(scoring, log)
        print(f"Log loss on the next span: live {live:.4f}, afresh {afresh:.4f}")


if __name__ == "__main__":
    main()
