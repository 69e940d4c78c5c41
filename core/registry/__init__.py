"""Keeps a model's numbered versions, and records which one is live."""
