"""The built-in models: one module for each network, and its `Architecture` in `registry.py`."""
