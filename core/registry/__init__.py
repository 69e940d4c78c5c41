"""Keeps a model's versions and scores, and starts and ends runs, which depend on the live one."""
