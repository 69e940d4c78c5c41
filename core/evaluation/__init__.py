"""Metrics, and the documents that hold them."""
