"""Finds what would keep a run from starting or finishing, and says how to fix it."""
