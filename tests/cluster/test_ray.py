"""The data steps and scoring on Ray. The cases that need nodes are in `on_ray.py`."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.ray_nodes import IN_OWN_NETWORK

from userfold.core.errors import InputError
from userfold.core.runs.ray_cluster import using_ray


def in_own_network(*arguments):
    """Runs Python with these arguments, and returns what it printed."""
    pytest.importorskip("ray")
    if subprocess.run([*IN_OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to make a network namespace")
    command = [*IN_OWN_NETWORK, sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_on_real_nodes():
    cases = Path(__file__).with_name("on_ray.py")
    assert " passed" in in_own_network("-m", "pytest", "-q", "--tb=short", cases)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"userfold\[ray\]"), using_ray("local"):
        pass


@pytest.mark.slow
def test_a_private_ray_gives_workers_the_users_home():
    program = """
import os
from userfold.core.parallel import map_parts
from userfold.core.runs.ray_cluster import using_ray
with using_ray("local"):
    print(*map_parts(lambda pid: (os.getpid() != pid, os.environ["HOME"]), [os.getpid()]))
"""
    assert in_own_network("-c", program).strip() == str((True, str(Path.home())))
