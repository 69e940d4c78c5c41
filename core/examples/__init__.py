"""This package turns event logs into examples: their cut-offs, features and labels."""
