"""The location of the root file system that setup.sh builds, and whether this machine can use it."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TREE = Path(os.environ.get("XR_ROOT") or CACHE / "xr-testbed/trixie")


def get_skip_reason():
    """Returns why tests cannot run in the root file system, or None if they can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "this test needs root on Linux"
    if not (TREE / ".ready").exists():
        return "run `bash tests/monado/setup.sh` first"
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        return "this test needs permission to create namespaces"
    return None
