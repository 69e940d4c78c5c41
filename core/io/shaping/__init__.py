"""Joins lookup tables to the rows of a source, derives columns, and filters the rows."""
