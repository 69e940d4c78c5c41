"""Assigns users to splits, and writes each split's examples."""
