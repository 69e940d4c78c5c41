"""Federated training across real sites, on Flower."""
