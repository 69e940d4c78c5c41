"""The built-in models live here, one folder each, and `registry.py` lists them.

A folder's `__init__.py` holds the model's `Architecture`, which the spec imports and which
therefore must not import torch. Its `network.py` holds the `nn.Module`.
"""
