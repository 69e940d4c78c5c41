"""Mirrors runs and the live version to MLflow."""
