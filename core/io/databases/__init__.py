"""Reads rows from databases into Parquet files in the store, which is all that steps read."""
