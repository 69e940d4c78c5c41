"""Gives metrics their bootstrap intervals, and defines the documents that store them."""
