"""Runs federated training across real sites, on Flower."""
