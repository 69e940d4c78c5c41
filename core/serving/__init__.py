"""Bundles: scoring with them, and putting the live one where servers look."""
