"""Fits models to a dataset. Import this package before torch in every process that trains."""

import os

# Torch otherwise sends some CUDA matrix products, TabM's among them, to a kernel that it builds
# on first use with a C compiler. It reads this variable once, while it is being imported.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
# OpenMP's threads otherwise spin for milliseconds whenever they wait. If another process wants the
# same cores, they hold up the very threads that they wait for, which slows training tenfold.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "300")
