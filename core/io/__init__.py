"""This package reads data files into typed Arrow tables."""
