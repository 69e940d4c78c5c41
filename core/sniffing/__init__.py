"""This package detects how a file was saved: its compression, format, encoding and CSV dialect."""
