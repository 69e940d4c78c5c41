"""This package computes metrics, and defines the documents that store them."""
