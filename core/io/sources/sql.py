"""Builds statements around the user's query. Values are never written into them."""

import re

from ...errors import InputError, did_you_mean
from ...spec.source import DataSource


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Statements:
    def __init__(self, source: DataSource) -> None:
        query = re.sub(r";(\s|;|--[^\n']*+)*+$", "", source.query or "")
        self._rows = f"(\n{query}\n) AS source"  # A line break ends any comment.
        self._growing_name = source.growing
        self.growing = "source." + quote(source.growing or "")

    def no_rows(self) -> str:
        return f"SELECT * FROM {self._rows} LIMIT 0"

    def newest(self, selected: str) -> str:
        condition = f"{self.growing} IS NOT NULL ORDER BY {self.growing} DESC LIMIT 1"
        return f"SELECT {selected} FROM {self._rows} WHERE {condition}"

    def between(self, selected: str, start: str | None, end: str | None) -> str:
        """`start` and `end` are the placeholders of bound values."""
        conditions = ["1 = 1"]
        if start and end:
            conditions.append(f"{self.growing} >= {start}")
        elif start:
            conditions.append(f"({self.growing} >= {start} OR {self.growing} IS NULL)")
        if end:
            conditions.append(f"{self.growing} < {end}")
        return f"SELECT {selected} FROM {self._rows} WHERE {' AND '.join(conditions)}"

    def check_columns(self, names: list[str]) -> None:
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"The query gives two columns {name!r}. Rename one with AS.")
        if self._growing_name and self._growing_name not in names:
            raise InputError(
                f"The query gives no column {self._growing_name!r}, which `growing` names. "
                f"{did_you_mean(self._growing_name, names)}"
            )


def query_failed(server: str, reason: str) -> InputError:
    return InputError(
        f"{server} refused the query: {reason.rstrip('.')}. It must be one SELECT statement, which "
        "changes nothing."
    )
