"""Simulated federations and real sites share these training rounds and client updates."""
