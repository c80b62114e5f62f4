"""The viewer's contact with the user's environment: set-up, logs, the terminal and the doctor's report."""

import argparse
import ast
import getpass
import logging
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from OpenGL import GL
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.viewing import run_viewer
from viewer import bootstrap
from viewer.cli import reporting
from viewer.core.directories import get_log_directory
from viewer.core.errors import UserError
from viewer.core.resource_scope import ResourceScope
from viewer.doctor.report import anonymise_text
from viewer.inference import crash_marker

PROJECT = tomllib.loads((bootstrap.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
log = logging.getLogger("viewer.test")


def run_test_command(action):
    return reporting.run_command(argparse.ArgumentParser("some-command"), lambda _: action(), [])


@pytest.mark.parametrize("minor", range(8, 17))
def test_an_unsupported_python_is_rejected_before_anything_is_installed(monkeypatch, minor):
    monkeypatch.setattr(sys, "version_info", (3, minor, 0))
    monkeypatch.setattr(bootstrap, "_install_system_packages", lambda _: sys.exit("installing"))
    with pytest.raises(SystemExit) as exit_info:
        bootstrap.prepare_system()
    is_supported = f"3.{minor}" in SpecifierSet(PROJECT["requires-python"])
    assert ("installing" if is_supported else f"3.11 to 3.14, and this is Python 3.{minor}.") in str(exit_info.value)


@pytest.mark.parametrize("name", ["__init__", "__main__", "bootstrap", "core/errors", "windows"])
def test_the_bootstrap_modules_parse_on_an_old_python(name):
    text = (bootstrap.ROOT / "viewer" / f"{name}.py").read_text("utf-8")
    has_functions = any(isinstance(node, ast.FunctionDef) for node in ast.walk(ast.parse(text, feature_version=(3, 7))))
    assert not has_functions or "from __future__ import annotations" in text


def test_every_dependency_has_an_upper_bound():
    requirements = map(Requirement, sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"]))
    unbounded = [
        requirement.name
        for requirement in requirements
        if not {specifier.operator for specifier in requirement.specifier} & {"<", "=="}
    ]
    assert set(unbounded) == {"stylevr"}


def test_a_later_run_keeps_the_log_of_the_one_that_failed_and_logs_stay_small(monkeypatch):
    assert run_test_command(lambda: 1 / 0) == 1
    assert run_test_command(lambda: log.info("all well")) == 0
    text = (get_log_directory() / "some-command.log").read_text("utf-8")
    assert 0 < text.index("ZeroDivisionError") < text.index("all well")
    monkeypatch.setattr(reporting, "LOG_BYTES", 5000)
    run_test_command(lambda: [log.debug("line %d", index) for index in range(1000)].clear())
    assert sum(path.stat().st_size for path in get_log_directory().iterdir()) < 10_500


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_log_disk_does_not_fail_the_command(capsys):
    get_log_directory().mkdir()
    (get_log_directory() / "some-command.log").symlink_to("/dev/full")
    assert run_test_command(lambda: log.info("all well")) == 0
    assert capsys.readouterr().err == "all well\n"


def test_escape_codes_in_a_name_are_shown_as_text(capsys):
    def raise_user_error():
        raise UserError("no node '\x1b[2Jé\x9b\r\x07'.\nName another.")

    assert run_test_command(raise_user_error) == 1
    expected = "no node '\\x1b[2Jé\\x9b\\r\\x07'.\nName another."
    assert expected in capsys.readouterr().err and expected in (get_log_directory() / "some-command.log").read_text(
        "utf-8"
    )


def test_output_is_utf_8_whatever_the_code_page():
    code = "import argparse, viewer.cli.reporting as r; r.run_command(argparse.ArgumentParser('x'), print, [])"
    code = code.replace("print", "lambda _: print('\\u0141\\xf3d\\u017a')")
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert output.decode().strip() == "Łódź"


@given(st.from_regex(r"[A-ZŁÉ][a-zóź]{2,6}( [A-Z]\.[a-z]{3})?", fullmatch=True), st.sampled_from(["\\", "/", "\\\\"]))
def test_a_report_contains_no_user_name_or_home_directory(name, separator):
    home = Path(Path.cwd().anchor, "People", f"{name}.DOMAIN")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "home", lambda: home)
        patch.setattr(getpass, "getuser", lambda: name)
        library_path = str(home / "x.dll").replace(os.sep, separator).upper()
        actual = anonymise_text(f"[{library_path}] {name}'s C:{separator}Users{separator}Å?Ã³d{separator}y.dll 12")
    assert actual == f"[~{separator}X.DLL] USER's C:{separator}Users{separator}USER{separator}y.dll 12"


def test_only_a_stale_marker_from_the_same_driver_counts_as_a_crash(gl, monkeypatch):
    with crash_marker.CrashMarker("cuda"):
        assert crash_marker.describe_previous_crash("cuda") is None
        monkeypatch.setattr(crash_marker, "_is_writer_running", lambda path: False)
        assert (
            "--backend cuda" in crash_marker.describe_previous_crash("cuda")
            and crash_marker.describe_previous_crash("webgpu") is None
        )
        with monkeypatch.context() as patch:
            patch.setattr(crash_marker, "describe_gl", lambda: "a newer driver")
            assert crash_marker.describe_previous_crash("cuda") is None
    assert crash_marker.describe_previous_crash("cuda") is None


def test_a_failing_constructor_releases_its_resources():
    released = []

    class FailingScope(ResourceScope):
        def __init__(self):
            self.on_close(released.append, "first")
            self.on_close(released.append, "second")
            raise MemoryError

    with pytest.raises(MemoryError):
        FailingScope()
    assert released == ["second", "first"]


def test_no_compute_pass_runs_while_a_framebuffer_that_it_may_read_is_bound(monkeypatch, tmp_path):
    bound_framebuffers = []
    dispatch = GL.glDispatchCompute

    def record_dispatch(*groups):
        bound_framebuffers.append(int(GL.glGetIntegerv(GL.GL_DRAW_FRAMEBUFFER_BINDING)))
        dispatch(*groups)

    monkeypatch.setattr(GL, "glDispatchCompute", record_dispatch)
    assert run_viewer("--eye-size", "32x35", "--backend", "cpu", "--style", "ink", "--capture", tmp_path) == 0
    assert len(bound_framebuffers) > 6 and set(bound_framebuffers) == {0}
