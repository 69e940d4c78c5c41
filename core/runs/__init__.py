"""A run in the store: its steps, their outputs and its records."""
