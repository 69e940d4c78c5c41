"""Reads data files into typed Arrow tables."""
