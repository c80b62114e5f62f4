"""The README's first command, verbatim, on a Windows installation that has only Python and a headset."""

import itertools
import os
import re

import numpy as np
import pytest
from PIL import Image

from tests.monado.test_headset import PALM_TO_FACE
from tests.viewing import run_capture
from viewer.bootstrap import ROOT
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, list_shipped_names

pytestmark = [pytest.mark.monado, pytest.mark.only_on("windows"), pytest.mark.first_run]

INSTALL_TIMEOUT_S = 900
PALM_POSITION_M = (0.0, 1.6, -0.3)  # straight ahead, so that the style image covers the centre of both eyes


def compute_histogram(pixels):
    """Returns the normalised 4x4x4 colour histogram of `pixels`."""
    bins = np.reshape(np.asarray(pixels, int) // 64, (-1, 3)) @ (16, 4, 1)
    return np.bincount(bins, minlength=64) / len(bins)


def find_best_match(pixels, candidates):
    """Returns the name of the candidate with the largest histogram intersection, if that is over 0.5."""
    intersections = {
        name: np.minimum(compute_histogram(pixels), compute_histogram(candidate)).sum()
        for name, candidate in candidates.items()
    }
    best = max(intersections, key=intersections.get)
    return best if intersections[best] > 0.5 else None


def test_the_readme_command_starts_a_session_and_responds_to_trigger_grip_and_palm(xr_environment):
    first, second, *_ = names = list_shipped_names()
    script = [{}, {"right": {"trigger": 1}}, {"right": {"grip": 1}}]
    linux_capture = run_capture(
        xr_environment.directory / "linux", "--headset", "rift-s", "--eye-size", "250x270", script=script
    )
    views = {name: linux_capture.read_eyes(frame)[0, :100] for frame, name in enumerate((first, second, "plain"))}
    style_images = {
        name: Image.open(SHIPPED_MODELS_DIRECTORY / f"{name}.jpg").convert("RGB").resize((64, 64)) for name in names
    }

    def wait_for_view(view, palm=None):
        def is_in_both_eyes():
            left, right = xr_environment.grab_headset()
            centres = left[230:310, 245:285], right[230:310, 195:235]
            palm_matches = palm is None or all(find_best_match(centre, style_images) == palm for centre in centres)
            return palm_matches and all(find_best_match(eye[:200], views) == view for eye in (left, right))

        xr_environment.wait_until(is_in_both_eyes, f"the room in {view}, and {palm} on the palm")
        Image.fromarray(np.hstack(xr_environment.grab_headset()).astype(np.uint8)).save(
            xr_environment.directory / f"{next(screenshot_indices)}-{view}.png"
        )

    screenshot_indices = itertools.count()
    command = re.search(r"```\n(.+)\n", (ROOT / "README.md").read_text("utf-8"))[1]
    xr_environment.start_monado()
    xr_environment.start_program(*command.split(), STYLEVR_CONTROLLERS="oculus/touch_controller")
    xr_environment.wait_until(
        lambda: "Headset: " in xr_environment.output, "the headset session to start", INSTALL_TIMEOUT_S
    )
    assert "Setting up:" in xr_environment.output or os.environ.get("WINE_KEEP_VENV")
    assert "Traceback" not in xr_environment.output
    xr_environment.manage_window()
    wait_for_view(first)
    xr_environment.remote.set_controller("right", orientation=PALM_TO_FACE, position=PALM_POSITION_M)
    wait_for_view(first, palm=first)
    xr_environment.remote.set_controller("right", trigger=1)
    wait_for_view(second, palm=second)
    xr_environment.remote.set_controller("right", trigger=0, grip=1)
    wait_for_view("plain")
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0
