"""Chooses the features, summarises them on training users, and fits the `FeatureSchema`."""
