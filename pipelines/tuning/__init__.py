"""Searches for better settings with Optuna, on validation users only."""
