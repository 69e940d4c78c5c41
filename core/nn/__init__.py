"""Wraps a network into a whole model, and turns tables into its batches."""
