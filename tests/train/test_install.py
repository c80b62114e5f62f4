"""Installing the packages for live training in a clone."""

import errno
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from train.live import install
from viewer import bootstrap
from viewer.core.errors import UserError
from viewer.io.outputs import compute_digest


@pytest.fixture
def clone_directory(tmp_path, monkeypatch):
    """A clone whose `learn` extra is one stub package. pip has no index."""
    (tmp_path / "pyproject.toml").write_text('[project.optional-dependencies]\nlearn = ["stub-package"]')
    (tmp_path / ".venv").mkdir()
    for name, value in {
        "ROOT": tmp_path,
        "ENVIRONMENT": tmp_path / ".venv",
        "REQUIRED_MODULES": ("stub_package",),
    }.items():
        monkeypatch.setattr(install, name, value)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return tmp_path


@pytest.fixture
def max_path(monkeypatch):
    """Limits directory paths to 247 characters, as Windows does by default."""
    make_directory = os.mkdir

    def make_limited_directory(path, *arguments, **options):
        if len(os.fspath(path)) > 247:
            raise FileNotFoundError(errno.ENOENT, "The filename or extension is too long")
        make_directory(path, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", make_limited_directory)


def create_long_directory(parent, minimum_length):
    directory = parent / ("d" * max(minimum_length - len(str(parent)), 1))
    directory.mkdir()
    return directory


def write_stub_wheel(directory):
    with zipfile.ZipFile(directory / "stub_package-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("stub_package.py", "complete")
        wheel.writestr("stub_package-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: stub-package\nVersion: 1\n")
        wheel.writestr(
            "stub_package-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("stub_package-1.dist-info/RECORD", "")


def test_packages_are_installed_once_outside_the_environment_with_no_rename(clone_directory, monkeypatch):
    def deny_rename(*_):
        raise PermissionError("a virus scanner has a file open")

    monkeypatch.setattr(Path, "rename", deny_rename)
    with pytest.raises(UserError, match=r"Connect to the internet.*\n.*stub-package"):
        install.ensure_packages()
    module_path = clone_directory / ".venv/learn/stub_package.py"
    module_path.parent.mkdir(exist_ok=True)
    module_path.write_text("left by an interrupted installation")
    assert install.get_download_size()
    write_stub_wheel(clone_directory)
    install.ensure_packages()
    assert module_path.read_text() == "complete"
    assert sys.path.pop() == str(module_path.parent)
    assert subprocess.run([sys.executable, "-c", "import stub_package"], capture_output=True).returncode
    monkeypatch.setattr(install, "_run_pip_install", None)
    assert install.get_download_size() is None
    install.ensure_packages()
    assert sys.path.pop() == str(module_path.parent)
    (clone_directory / "pyproject.toml").write_text('[project.optional-dependencies]\nlearn = ["stub-package==2"]')
    assert install.get_download_size()


def test_an_installation_by_version_0_7_is_reused(clone_directory):
    directory = (
        clone_directory
        / ".venv"
        / f"learn-{compute_digest(repr((sys.implementation.cache_tag, ['stub-package'])).encode())[:6]}"
    )
    directory.mkdir()
    assert install.get_download_size() is None
    install.ensure_packages()
    assert sys.path[-1] == str(directory)


def test_an_installed_package_names_the_extra(clone_directory):
    (clone_directory / "pyproject.toml").unlink()
    assert install.get_download_size() is None
    with pytest.raises(UserError, match=r"\[learn\]"):
        install.ensure_packages()


def test_a_long_temporary_directory_is_named_before_the_download(clone_directory, max_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(create_long_directory(clone_directory, 80)))
    with pytest.raises(UserError, match=r"length limit.\nSet TMP and TEMP .*LongPathsEnabled"):
        install.ensure_packages()


def test_a_long_clone_path_stops_only_the_installation_of_torch(tmp_path, max_path, monkeypatch):
    root = create_long_directory(tmp_path, 80)
    (root / ".venv").mkdir()
    commands = []
    monkeypatch.setattr(bootstrap, "ENVIRONMENT", root / ".venv")
    monkeypatch.setattr(bootstrap, "_run_setup_command", lambda *command: commands.append(command))
    with pytest.raises(SystemExit, match=f"clone to a path at least {len(str(root)) - 66} characters shorter"):
        bootstrap.install_project("test")
    assert not any("pip" in command for command in commands)
    bootstrap.install_project("cuda")
    assert "pip" in commands[-1]
