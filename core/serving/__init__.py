"""Serves the live model from Python and over HTTP, and deploys it for Triton and KServe."""
