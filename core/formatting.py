"""Formats metric names, numbers and durations for the terminal and the report."""

from datetime import UTC, datetime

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


def format_timestamp(seconds: float) -> str:
    """Writes seconds since 1970 as ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def day_of(time: str) -> str:
    """Drops the time of day from a formatted time, which may also be a plain number."""
    return time.partition(" ")[0]


def format_time(time: float, is_date: bool) -> str:
    """Writes a value of a time column, which for dates is in seconds since 1970."""
    if not is_date:
        return f"{time:.12g}"
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
