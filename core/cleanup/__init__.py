"""Removes from the store what is no longer needed."""
