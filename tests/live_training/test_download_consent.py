"""A real-time viewer and a real training process, in a clone that lacks the training packages."""

import os

import pytest

from tests.live_training.fixtures import REDS, write_style_image
from tests.live_training.test_realtime import RealtimeHarness
from viewer.scene.data import HELP

INSTALL_FAILURE = "the stub installer ran"


@pytest.fixture
def environment_directory(gl, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, sys\n"
        "if 'train.live.worker' in sys.orig_argv:\n"
        "    from train.live import install\n"
        "    install.ROOT = pathlib.Path(__file__).parent\n"
        "    install.ENVIRONMENT = install.ROOT / '.venv'\n"
        "    install.REQUIRED_MODULES = ('missing_package',)\n"
        "    def fail_installation(*_):\n"
        f"        raise install.UserError({INSTALL_FAILURE!r})\n"
        "    install._run_pip_install = fail_installation\n"
    )
    (tmp_path / "pyproject.toml").write_text('[project.optional-dependencies]\nlearn = ["missing-package"]')
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return tmp_path / ".venv"


def is_prompt_visible(harness):
    return all((image.read_depth_and_object_ids()[1] == HELP).any() for image in harness.viewer.images)


def test_a_dropped_image_installs_nothing_until_the_user_accepts(tmp_path, environment_directory, caplog):
    with RealtimeHarness(tmp_path, "ink") as harness:
        harness.draw_frame(dropped_paths=(str(write_style_image(tmp_path / "red.png", REDS)),))
        harness.draw_until(lambda: is_prompt_visible(harness) or INSTALL_FAILURE in caplog.text)
        assert not environment_directory.exists()
        harness.draw_frame(actions=("decline",))
        assert not is_prompt_visible(harness)
        harness.draw_until(lambda: "red keeps its palette" in caplog.text and harness.redness > 60)
        assert not environment_directory.exists()
        harness.draw_frame(actions=("reload",))
        harness.draw_until(lambda: is_prompt_visible(harness))
        harness.draw_frame(actions=("accept",))
        assert not is_prompt_visible(harness)
        harness.draw_until(lambda: INSTALL_FAILURE in caplog.text)


def test_an_image_on_the_command_line_installs_without_a_prompt(tmp_path, environment_directory, caplog):
    with RealtimeHarness(tmp_path, write_style_image(tmp_path / "red.png", REDS)) as harness:
        harness.draw_until(lambda: is_prompt_visible(harness) or INSTALL_FAILURE in caplog.text)
        assert not is_prompt_visible(harness)
