"""Installs the packages for live training, in a clone that lacks them.

The packages go into their own directory, which comes last on `sys.path`. So nothing that the running viewer has loaded
is replaced, and a torch that is installed later for `stylevr-train`, with CUDA, takes precedence.
"""

import importlib.util
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from filelock import FileLock

from viewer.bootstrap import ENVIRONMENT, ROOT
from viewer.core.errors import UserError
from viewer.io.outputs import compute_digest
from viewer.windows import get_extended_path, require_torch_path_length

log = logging.getLogger(__name__)

REQUIRED_MODULES = ("torch", "huggingface_hub", "safetensors")
_DOWNLOAD_SIZE = "about 140 MB" if sys.platform == "win32" else "up to 3 GB"  # PyPI's torch for Linux brings CUDA
_DIRECTORY_NAME = "learn"  # short, since torch's paths come close to the limit on Windows
_PIP_STAGING_PATH = "pip-target-12345678/Lib/python"  # where `pip --target` unpacks, below the temporary directory


def get_download_size() -> str | None:
    """Returns, as text, how much `ensure_packages` would download; None if it would download nothing."""
    if _are_importable() or not (requirements := _read_requirements()) or _find_installation(requirements):
        return None
    return _DOWNLOAD_SIZE


def ensure_packages() -> None:
    if _are_importable():
        return
    if not (requirements := _read_requirements()):
        raise UserError('Learning a style needs torch.\nIn StyleVR\'s source directory, run `pip install ".[learn]"`.')
    with FileLock(ENVIRONMENT / "learn.lock"):
        directory = _find_installation(requirements) or _replace_installation(requirements)
    sys.path.append(str(directory))


def _are_importable() -> bool:
    return all(map(importlib.util.find_spec, REQUIRED_MODULES))


def _read_requirements() -> list[str]:
    """Returns the `learn` extra, or an empty list outside a clone."""
    project_path = ROOT / "pyproject.toml"
    if not project_path.exists():
        return []
    return tomllib.loads(project_path.read_text("utf-8"))["project"]["optional-dependencies"]["learn"]


def _get_installation_id(requirements: list[str]) -> str:
    return f"learn-{compute_digest(repr((sys.implementation.cache_tag, requirements)).encode())[:6]}"


def _get_marker_path(requirements: list[str]) -> Path:
    return ENVIRONMENT / _DIRECTORY_NAME / f"{_get_installation_id(requirements)}.complete"


def _find_installation(requirements: list[str]) -> Path | None:
    """Returns the directory of a complete installation of `requirements`, if there is one."""
    marker_path = _get_marker_path(requirements)
    if marker_path.exists():
        return marker_path.parent
    legacy_directory = ENVIRONMENT / _get_installation_id(requirements)  # version 0.7 gave it this name once complete
    return legacy_directory if legacy_directory.is_dir() else None


def _replace_installation(requirements: list[str]) -> Path:
    """Installs in place and then writes the marker. A rename would fail while a virus scanner has a file open."""
    directory = ENVIRONMENT / _DIRECTORY_NAME
    temporary_directory = Path(tempfile.gettempdir())
    require_torch_path_length(temporary_directory, _PIP_STAGING_PATH, "Set TMP and TEMP to a directory with a path")
    if temporary_directory.stat().st_dev != ENVIRONMENT.stat().st_dev:  # within a drive, pip renames whole directories
        require_torch_path_length(ENVIRONMENT, _DIRECTORY_NAME)
    for marker_path in directory.glob("*.complete"):
        marker_path.unlink()
    for stale_directory in [directory, *ENVIRONMENT.glob("learn-*")]:
        shutil.rmtree(get_extended_path(stale_directory), ignore_errors=True)
    _run_pip_install(requirements, directory)
    _get_marker_path(requirements).touch()
    return directory


def _run_pip_install(requirements: list[str], directory: Path) -> None:
    log.info("Installing torch, to learn styles from images. This is done once, and downloads %s.", _DOWNLOAD_SIZE)
    # Compiling the few imported modules of torch on demand is much faster than pip compiling all of them. Without
    # --upgrade, pip would keep the remains of a package that could not be deleted, and report success.
    options = ["--no-compile", "--upgrade", "--target", str(directory)]
    command = [sys.executable, "-X", "utf8", "-m", "pip", "install", *options, *requirements]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as pip:
        lines = []
        for line in filter(None, map(str.strip, pip.stdout or ())):
            print(line, file=sys.stderr, flush=True)
            lines.append(line)
            if match := re.fullmatch(r"Downloading (?:\S*/)?([^-]+)-\S+\.whl (\([\d.]+ [MG]B\))", line):
                log.info("Downloading %s %s", *match.groups())
            elif line.startswith("Installing collected"):
                log.info("Unpacking torch")
    if pip.returncode:
        cause = next((line for line in reversed(lines) if not line.startswith("[notice]")), "")
        raise UserError(
            "Learning a style needs torch, which could not be installed. Connect to the internet and try again.\n"
            f"pip reported: {cause}"
        )
