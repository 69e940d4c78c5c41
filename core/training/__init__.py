"""Fits models to a dataset. Import this package before torch in every process that trains."""

import os

# Torch otherwise sends some CUDA matrix products, TabM's among them, to a kernel that it builds
# on first use with a C compiler. It reads this variable once, while it is being imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
