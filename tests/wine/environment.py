"""The Windows test environment, seen from the host: its paths, and a clone of the project in it."""

import getpass
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.conftest import copy_working_tree, skip_or_fail_in_ci
from tests.monado.tree import CACHE, get_skip_reason

WINE_ROOT = Path(os.environ.setdefault("WINE_BED", str(CACHE / "stylevr-wine")))
DRIVE = WINE_ROOT / "prefix/drive_c"
HOME = DRIVE / "users" / getpass.getuser()
# Spaces, a letter of Windows' Western code page, and letters outside it.
CLONE = HOME / "My projects é Łódź 日本/StyleVR"
LAUNCHER = ["bash", Path(__file__).with_name("start.sh")]
VENV_PYTHON = ".venv/Scripts/python.exe"


@cache
def create_fresh_clone():
    """Builds the Wine environment, and copies the working tree into it with nothing installed."""
    if reason := get_skip_reason() or (not shutil.which("micromamba") and "Windows' Python is fetched with micromamba"):
        skip_or_fail_in_ci(reason)
    setup_script = Path(__file__).with_name("setup.sh")
    subprocess.run(["bash", setup_script], env=os.environ | {"PYTHON": sys.executable}, check=True)
    saved_venv = None
    if os.environ.get("WINE_KEEP_VENV") and (CLONE / ".venv").exists():
        saved_venv = (CLONE / ".venv").rename(WINE_ROOT / "venv")
    shutil.rmtree(CLONE, ignore_errors=True)
    copy_working_tree(CLONE)
    if saved_venv:
        saved_venv.rename(CLONE / ".venv")


@cache
def create_installed_clone():
    create_fresh_clone()
    result = run_in_wine("python", "-m", "viewer", "--list-styles")
    assert result.returncode == 0, result.stdout + result.stderr


def run_in_wine(*command, **variables):
    """Runs a Windows command in the clone and waits for it to exit."""
    variables |= {
        name: f"Z:{os.environ[name]}" for name in ("STYLEVR_STATE", "STYLEVR_TEST_DATA") if name in os.environ
    }
    environment = ["env", "-u", "STYLEVR_IN_MONADO_TREE", "-u", "CI", *map("=".join, variables.items())]
    return subprocess.run(
        [*LAUNCHER, *environment, "wine", *command],
        cwd=CLONE,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=1200,
    )
