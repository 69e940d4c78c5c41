"""Says in words what each derived feature is, for the report."""

from .definitions import MAIN, Derivation, DerivedFeature

_PHRASES = {
    "count": "the number of rows",
    "recency": "{unit} since the last row",
    "tenure": "{unit} since the first row",
    "active_days": "the number of different {unit} with a row",
    "gap_mean": "the mean gap in {unit} between active {unit}",
    "gap_max": "the longest gap in {unit} between rows",
    "gap_last": "the latest gap in {unit} between rows",
    "sum": "the sum of {column}",
    "mean": "the mean of {column}",
    "min": "the smallest {column}",
    "max": "the largest {column}",
    "std": "the standard deviation of {column}",
    "first": "the first {column}",
    "last": "the latest {column}",
    "trend": "the rise of a line fitted to {column}",
    "distinct": "the number of different values of {column}",
    "share": "the share of rows whose {column} is {category}",
    "newest": "{column}",
    "age": "days since {column}",
}


def describe_features(derivation: Derivation) -> dict[str, str]:
    return {
        feature.name: _describe(feature, derivation.has_dates[feature.table])
        for feature in derivation.features
    }


def _describe(feature: DerivedFeature, has_dates: bool) -> str:
    unit = "days" if has_dates else "units of time"
    phrase = _PHRASES[feature.aggregate]
    parts = [phrase.format(unit=unit, column=feature.column, category=feature.category)]
    if feature.table != MAIN:
        parts.append(f"in {feature.table}")
    if feature.where:
        parts.append(f"where {feature.where[0]} is {feature.where[1]}")
    if feature.same:
        parts.append(f"where {feature.same} is the same as in the example")
    if feature.span.rows:
        parts.append(f"over the last {feature.span.rows} rows")
    elif feature.span.duration:
        parts.append(f"over the last {feature.span.name}")
    return " ".join(parts)
