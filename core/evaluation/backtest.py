"""Defines the result of a backtest, which is what `userfold backtest --json` prints."""

from pydantic import BaseModel

from .results import Estimate


class BacktestDate(BaseModel):
    """Holds what the model that could have been trained at one cut-off scored there."""

    as_of: str
    training_rows: int
    users: int  # all who were eligible, whether or not they were trained on at earlier cut-offs
    metrics: dict[str, dict[str, Estimate]]  # by target and metric
    baselines: dict[str, dict[str, dict[str, float]]]  # by target, baseline and metric


class BacktestResult(BaseModel):
    name: str
    dates: list[BacktestDate] = []
    skipped: dict[str, str] = {}  # the dates at which no model could be trained, with the reason
    artifacts: dict[str, str] = {}
