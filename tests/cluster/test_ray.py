"""The data steps and scoring on Ray. The cases that need nodes are in `on_ray.py`."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.ray_nodes import IN_OWN_NETWORK

from userfold.core.errors import InputError
from userfold.core.runs.ray_cluster import using_ray


@pytest.mark.slow
def test_on_real_nodes():
    pytest.importorskip("ray")
    if subprocess.run([*IN_OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to make a network namespace")
    cases = Path(__file__).with_name("on_ray.py")
    command = [*IN_OWN_NETWORK, sys.executable, "-m", "pytest", "-q", "--tb=short", cases]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"userfold\[ray\]"), using_ray("local"):
        pass
