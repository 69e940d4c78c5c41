"""Runs a pipeline on this machine, by calling its steps in this process."""
