"""Spells, hashes and records the ids of users."""
