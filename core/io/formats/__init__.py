"""Detects how a file was saved, and reads it in that format."""
