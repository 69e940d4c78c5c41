"""Infers the type of each column, and converts cells to it."""
