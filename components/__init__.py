"""A folder a step. Nothing here may import a `component.py`: a running task cannot."""
