"""The built and installed package works without its source tree."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.conftest import copy_working_tree
from viewer.bootstrap import ROOT


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs git and a clone")
def test_an_installed_copy_stylizes_the_test_room(tmp_path):
    copy_working_tree(tmp_path / "clone")
    run_pip("wheel", "--no-deps", "--wheel-dir", tmp_path, tmp_path / "clone")
    (wheel_path,) = tmp_path.glob("stylevr-*.whl")
    run_pip("install", "--no-deps", "--no-compile", "--target", tmp_path / "site", wheel_path)

    # -S omits this environment's link to the clone, while its libraries stay on the path.
    module_paths = [str(tmp_path / "site"), str(Path(np.__file__).parents[1])]
    code = f"import sys; sys.path[:0] = {module_paths!r}; "
    code += "import train.cli, viewer.cli.doctor, viewer.cli.view as view; sys.exit(view.main())"
    (tmp_path / "script.jsonl").write_text('{}\n{"actions": ["toggle"]}')
    options = ["--display", "offscreen", "--eye-size", "64x70", "--script", "script.jsonl", "--capture", "capture"]
    options += ["--style", "woodblock", "--style", "stereo-0", "--backend", "cpu"]
    subprocess.run([sys.executable, "-I", "-S", "-c", code, *options], cwd=tmp_path, check=True)
    styled, plain = (np.asarray(Image.open(tmp_path / "capture" / f"0000{index}_left.png"), int) for index in (0, 1))
    assert plain.std() > 20
    assert np.abs(styled - plain).mean() > 10
