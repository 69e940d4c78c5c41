"""Sets environment variables for a while, for libraries that take no other settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def with_variables(variables: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)
