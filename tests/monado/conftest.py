"""Each test here runs in a separate pytest process inside `start.sh`, with a new X server and a new Monado.

It runs once with the Linux commands and, under `-m wine`, once with the Windows commands.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import skip_or_fail_in_ci
from tests.monado.tree import get_skip_reason
from tests.wine import environment as wine

IS_INSIDE_TESTBED = "STYLEVR_IN_MONADO_TREE" in os.environ
LINUX = pytest.param("linux")
WINDOWS = pytest.param("windows", marks=pytest.mark.wine)


def pytest_generate_tests(metafunc):
    only_on_marker = metafunc.definition.get_closest_marker("only_on")
    systems = [system for system in (LINUX, WINDOWS) if not only_on_marker or system.values == only_on_marker.args]
    metafunc.parametrize("xr_environment", systems, indirect=True)


def pytest_collection_modifyitems(items):
    """The first-run test goes first: it creates the Windows installation. Training goes last: it needs torch."""
    items.sort(key=lambda item: (not item.get_closest_marker("first_run"), "/test_learning.py" in item.nodeid))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if IS_INSIDE_TESTBED:
        return None
    launcher = ["bash", Path(__file__).with_name("start.sh")]
    if pyfuncitem.get_closest_marker("wine"):
        launcher = wine.LAUNCHER
        if pyfuncitem.get_closest_marker("first_run"):
            wine.create_fresh_clone()
        else:
            wine.create_installed_clone()
    elif reason := get_skip_reason():
        skip_or_fail_in_ci(reason)
    base_temp = pyfuncitem.funcargs["tmp_path"] / "inside"
    pytest_command = [sys.executable, "-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider"]
    result = subprocess.run(
        [*launcher, *pytest_command, f"--basetemp={base_temp}", pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    if result.returncode or "1 passed" not in result.stdout:
        pytest.fail(result.stdout + result.stderr, pytrace=False)
    return True


@pytest.fixture
def xr_environment(request, tmp_path):
    if not IS_INSIDE_TESTBED:
        yield None
        return
    from tests.monado.testbed import Testbed
    from tests.wine.testbed import WindowsTestbed

    with (Testbed if request.param == "linux" else WindowsTestbed)(tmp_path) as testbed:
        yield testbed
