"""Creates a working `.venv` in a fresh clone. It uses only the standard library, and parses on Python 3.7 and later."""

from __future__ import annotations

import ctypes.util
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from viewer.core.errors import UserError
from viewer.windows import require_redistributable, require_torch_path_length

ROOT = Path(__file__).resolve().parents[1]
PROJECT_FILE = ROOT / "pyproject.toml"
ENVIRONMENT = ROOT / ".venv"
SCRIPTS_DIRECTORY = ENVIRONMENT / ("Scripts" if sys.platform == "win32" else "bin")
# The versions that ONNX Runtime has wheels for.
MIN_PYTHON_VERSION = (3, 11)
MAX_PYTHON_VERSION = (3, 14)
# Missing on a headless Linux machine: the OpenGL loaders and a software renderer.
GL_PACKAGES = ["libegl1", "libgl1", "libopengl0", "libgl1-mesa-dri"]
_TORCH_EXTRAS = ("learn", "test")  # those that pin torch 2.13.0


def run_process(*command: str | Path) -> int:
    """Runs `command` and returns its exit status. Ctrl-C reaches the child too, so this keeps waiting for it."""
    with subprocess.Popen(command) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:
                continue


def _run_setup_command(*command: str | Path) -> None:
    print("Setting up:", *command, file=sys.stderr, flush=True)
    # Without UTF-8, pip fails to print non-ASCII characters to a redirected stream on Windows.
    environment = dict(os.environ, PYTHONIOENCODING="utf-8")
    if subprocess.run(command, stdout=sys.stderr, env=environment, check=False).returncode:
        sys.exit("That step failed; its messages are above. Run this command again once it is fixed.")


def _require_python() -> None:
    description = f"Python {sys.version_info[0]}.{sys.version_info[1]}"
    if sys.platform == "win32" and sysconfig.get_platform() != "win-amd64":
        description += f" for {sysconfig.get_platform()}"
    elif MIN_PYTHON_VERSION <= sys.version_info[:2] <= MAX_PYTHON_VERSION:
        return
    oldest, newest = (".".join(map(str, version)) for version in (MIN_PYTHON_VERSION, MAX_PYTHON_VERSION))
    command = f"py -{newest}" if sys.platform == "win32" else f"python{newest}"
    raise UserError(
        f"StyleVR needs 64-bit Python {oldest} to {newest}, and this is {description}.\n"
        f"Install {newest} from python.org, and run this again with `{command}` in place of `python`."
    )


def _install_system_packages(missing: list[str]) -> None:
    if sys.platform != "linux":
        return
    missing = list(missing)
    if not importlib.util.find_spec("ensurepip"):
        missing.append("python3-venv")
    if not all(map(ctypes.util.find_library, ("EGL", "GL", "OpenGL"))):
        missing += GL_PACKAGES
    if missing and shutil.which("apt-get"):  # without apt-get, the viewer reports missing libraries at startup
        sudo_prefix = [] if os.geteuid() == 0 else ["sudo"]
        run_process(*sudo_prefix, "apt-get", "update", "-qq")  # an unrelated source may fail, so the status is ignored
        _run_setup_command(*sudo_prefix, "apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing)


def prepare_system(*programs: str) -> None:
    """Checks Python, and installs what the system lacks. Each program is also the name of its Debian package."""
    try:
        _require_python()
        require_redistributable()
    except UserError as error:
        sys.exit(str(error))
    if not PROJECT_FILE.exists():
        sys.exit("This sets up a clone of StyleVR. In an installed copy, run stylevr-view.")
    _install_system_packages([name for name in programs if not shutil.which(name)])


def install_project(extra: str) -> Path:
    """Installs the project with `extra` if needed, and returns its scripts directory. Call `prepare_system` first."""
    stamp = ENVIRONMENT / f"stylevr-{extra}.stamp"
    digest = hashlib.sha256(PROJECT_FILE.read_bytes() + os.fsencode(ROOT)).hexdigest()
    if not (stamp.exists() and stamp.read_text() == digest):
        if Path(sys.prefix).resolve() != ENVIRONMENT:  # Windows cannot replace the running interpreter
            _run_setup_command(sys.executable, "-m", "venv", ENVIRONMENT)
        if extra in _TORCH_EXTRAS:
            try:
                require_torch_path_length(ENVIRONMENT, "Lib/site-packages")
            except UserError as error:
                sys.exit(str(error))
        _run_setup_command(SCRIPTS_DIRECTORY / "python", "-m", "pip", "install", "--editable", f"{ROOT}[{extra}]")
        stamp.write_text(digest)
    return SCRIPTS_DIRECTORY
