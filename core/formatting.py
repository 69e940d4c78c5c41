"""Formats metric names, numbers and durations for the terminal and the report."""

from datetime import UTC, datetime

METRIC_TITLES = {
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "user_auc": "ROC AUC within users",
    "log_loss": "Log loss",
    "rce": "Relative cross-entropy",
    "calibration_error": "Calibration error",
    "accuracy": "Accuracy",
    "predicted_rate": "Predicted rate",
    "actual_rate": "Actual rate",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "rmsle": "RMSLE",
    "macro_f1": "Macro F1",
    "coverage": "Interval coverage",
    "interval_width": "Interval width",
}
METRIC_EXPLANATIONS = {
    "roc_auc": "the chance that a positive row scores above a negative one; guessing gets 0.5",
    "pr_auc": "the mean precision over all levels of recall; guessing gets the actual rate",
    "user_auc": "ROC AUC among one user's own rows, averaged over the users",
    "log_loss": "how surprised the model is by the labels; confident mistakes cost most",
    "rce": "the percentage by which the log loss beats always predicting the actual rate",
    "calibration_error": "the mean gap between the predicted and the actual rate, by decile",
    "accuracy": "the share of rows whose most likely class is the right one",
    "predicted_rate": "the mean predicted probability, which should be near the actual rate",
    "actual_rate": "the share of rows that are positive",
    "rmse": "the typical error in the target's units, with large errors counting most",
    "mae": "the mean size of the errors, in the target's units",
    "r2": "the share of the target's variance that the model explains; its mean gets 0",
    "rmsle": "RMSE on a log scale, which is roughly the typical relative error",
    "macro_f1": "the balance of precision and recall, with every class counting equally",
    "coverage": "the share of labels that lie within their prediction interval",
    "interval_width": "the mean distance between the bounds, in the target's units",
}
VIEW_TITLES = {
    "per_user": "Users weighted equally",
    "weighted": "Weighted rows",
    "weighted_per_user": "Weighted rows, users weighted equally",
    "all_cutoffs": "All cut-offs, not only the newest",
    "without_backfill": "Without the older rows that were added",
    "newest_quarter": "The newest quarter of the rows",
    "newest_16th": "The newest sixteenth",
    "newest_64th": "The newest sixty-fourth",
    "unseen_by_live": "Only the users that the live model has not seen",
    "known_users_later": "Held-out period: known users",
    "new_users_later": "Held-out period: new users",
}


def format_number(value: float | None) -> str:
    """Writes four significant digits, or a whole number from 1,000 up. None becomes empty."""
    if value is None:
        return ""
    if abs(value) < 1e-9:
        return "0"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.0f} hours"
    return f"{seconds / 86_400:.0f} days"


def format_time(time: float, is_date: bool) -> str:
    """Writes a value of a time column, which for dates is in seconds since 1970."""
    if not is_date:
        return f"{time:.12g}"
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
