"""The installed viewer under Monado, checked against the compositor's pixels.

A button is held until its effect is visible, and is released in the packet that presses the next one.
"""

import re

import numpy as np
import pytest

from tests.monado.stage import (
    LEFT_BOX,
    LOWER,
    RIGHT_BOX,
    UPPER,
    apply_style,
    find_colour_centroid,
    get_style_image_colours,
)

pytestmark = pytest.mark.monado

PALM_TO_FACE = (0.5**0.5, 0.0, -(0.5**0.5), 0.0)
VALIDATION = {
    "XR_ENABLE_API_LAYERS": "XR_APILAYER_LUNARG_core_validation",
    "XR_CORE_VALIDATION_EXPORT_TYPE": "text",
    "OXR_NO_PRINTING": "0",  # enables Monado's diagnostics
}


def test_touch_controllers_cycle_and_toggle_the_style_and_show_its_image_on_the_palm(xr_environment):
    xr_environment.start_monado()
    xr_environment.start_viewer_in_window("--display", "headset", **VALIDATION)
    xr_environment.wait_for_colours(
        xr_environment.grab_headset, apply_style(UPPER, "negative"), apply_style(LOWER, "negative")
    )
    assert "session is FOCUSED" in xr_environment.log and "right oculus/touch_controller" in xr_environment.log
    assert "GL_SRGB8_ALPHA8, GL_DEPTH" in xr_environment.output

    xr_environment.remote.set_controller("right", orientation=PALM_TO_FACE, position=(0.12, 1.6, -0.4))
    top, bottom = xr_environment.wait_for_colours(xr_environment.grab_headset, *get_style_image_colours("negative"))
    assert top[1] < bottom[1] and top[0] > 0.6
    xr_environment.remote.set_controller("right", position=(-0.15, 1.6, -0.4), trigger=1)
    top, *_ = xr_environment.wait_for_colours(
        xr_environment.grab_headset, *get_style_image_colours("faded"), apply_style(UPPER, "faded")
    )
    assert top[0] < 0.4

    xr_environment.remote.set_controller("right", trigger=0, grip=1)
    xr_environment.wait_for_colours(
        xr_environment.grab_headset, UPPER, excluded=[apply_style(UPPER, "faded"), *get_style_image_colours("faded")]
    )
    xr_environment.remote.set_controller("right", grip=0, trigger=1)
    xr_environment.wait_for_colours(
        xr_environment.grab_headset, UPPER, np.multiply(get_style_image_colours("negative")[0], 0.35), tolerance=12
    )
    xr_environment.remote.set_controller("right", trigger=0, grip=1)
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "negative"))
    xr_environment.remote.set_controller("left", trigger=1)
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "faded"))

    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0 and "session is EXITING" in xr_environment.log
    assert "Core Validation Layer is initialized" in xr_environment.output
    assert not re.search("VALID_(ERROR|WARNING)|XR_ERROR", xr_environment.output), xr_environment.output


def test_unstyled_colours_reach_the_compositor_unchanged_and_correctly_oriented(xr_environment):
    xr_environment.start_monado()
    xr_environment.start_viewer_in_window("--display", "headset", "--start-off", "--eye-size", "200x220")
    upper, lower, left, right = xr_environment.wait_for_colours(
        xr_environment.grab_headset, UPPER, LOWER, LEFT_BOX, RIGHT_BOX, tolerance=0
    )
    assert upper[1] < 0.5 < lower[1] and left[0] < 0.5 < right[0]
    assert "200x220 an eye" in xr_environment.output
    xr_environment.wait_for_colours(xr_environment.grab_window, UPPER, LOWER, LEFT_BOX, tolerance=0)
    for (
        eye
    ) in xr_environment.grab_headset():  # the wall's halves meet at eye height, so the floor is where the runtime says
        assert np.nonzero((eye[:, 5] == UPPER).all(axis=-1))[0].max() == pytest.approx(len(eye) / 2, abs=4)
    in_left, in_right = (find_colour_centroid(eye, LEFT_BOX)[0] for eye in xr_environment.grab_headset())
    assert in_left - in_right == pytest.approx(0.063 / 1.2 / 1.833, abs=0.005)  # IPD / depth / the view's width
    xr_environment.send_interrupt()
    assert xr_environment.wait_for_exit() == 130 and "session is EXITING" in xr_environment.log


@pytest.mark.only_on("linux")  # other tests here cover the controllers on Windows
def test_a_hand_paints_only_what_it_touches_b_clears_and_the_sticks_move_and_turn(xr_environment):
    xr_environment.start_monado()
    xr_environment.start_viewer_in_window("--display", "headset", "--target", "touched")
    xr_environment.wait_for_colours(xr_environment.grab_headset, LEFT_BOX, RIGHT_BOX)
    xr_environment.remote.set_controller("right", position=(0.6, 2.0, -1.19))
    painted = apply_style(RIGHT_BOX, "negative")
    xr_environment.wait_for_colours(xr_environment.grab_headset, painted, excluded=[RIGHT_BOX])
    others = [LEFT_BOX, UPPER, LOWER]
    xr_environment.remote.set_controller("right", orientation=PALM_TO_FACE, position=(0.15, 1.45, -0.4))
    palm = get_style_image_colours("negative")[0]
    xr_environment.wait_for_colours(
        xr_environment.grab_headset,
        palm,
        painted,
        *others,
        excluded=[apply_style(colour, "negative") for colour in others],
    )
    xr_environment.remote.set_controller("right", b=True)
    (start,) = xr_environment.wait_for_colours(xr_environment.grab_headset, RIGHT_BOX, excluded=[painted])

    xr_environment.remote.set_controller("right", b=False, stick=(1, 0))
    (rotated_centroid,) = xr_environment.wait_for_colours(xr_environment.grab_headset, RIGHT_BOX, excluded=[LEFT_BOX])
    assert start[0] > 0.8 and rotated_centroid[0] == pytest.approx(0.51, abs=0.03)  # 30 degrees right faces the box
    xr_environment.remote.set_controller("left", stick=(0, -0.5))
    xr_environment.wait_until(
        lambda: (
            xr_environment.wait_for_colours(xr_environment.grab_headset, RIGHT_BOX)[0][1] > rotated_centroid[1] + 0.05
        ),
        "the box receding",
    )


def test_the_viewer_keeps_its_state_after_losing_a_controller_or_the_runtime(xr_environment):
    xr_environment.start_monado()
    xr_environment.start_viewer_in_window("--display", "headset", STYLEVR_CONTROLLERS="")
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "negative"))
    assert "right valve/index_controller" in xr_environment.log and "rejected the bindings" not in xr_environment.log
    xr_environment.remote.set_controller("right", orientation=PALM_TO_FACE, position=(0.1, 1.6, -0.4), trigger=1)
    wall = apply_style(UPPER, "faded")
    image_colours = get_style_image_colours("faded")
    xr_environment.wait_for_colours(xr_environment.grab_headset, wall, *image_colours)
    xr_environment.remote.set_controller("right", active=False)
    xr_environment.wait_for_colours(xr_environment.grab_headset, wall, excluded=image_colours)
    xr_environment.remote.set_controller("right", active=True)  # with the trigger still down, which is no new press
    xr_environment.wait_for_colours(xr_environment.grab_headset, wall, *image_colours)

    xr_environment.kill_monado()
    xr_environment.wait_until(lambda: "The headset was lost" in xr_environment.output, "the loss being reported")
    xr_environment.wait_for_colours(xr_environment.grab_headset, excluded=[wall])
    xr_environment.start_monado()
    xr_environment.wait_for_colours(xr_environment.grab_headset, wall)
    assert "GL_DEPTH" in xr_environment.output.rpartition("Headset:")[2]
    xr_environment.remote.set_controller("right", grip=1)
    xr_environment.wait_for_colours(xr_environment.grab_headset, UPPER)

    xr_environment.kill_monado()
    xr_environment.wait_until(
        lambda: xr_environment.output.count("The headset was lost") == 2, "the second loss being reported"
    )
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0


def test_auto_shows_the_desktop_view_and_enters_vr_when_the_headset_appears(xr_environment):
    xr_environment.start_viewer_in_window()
    xr_environment.wait_for_colours(xr_environment.grab_window, apply_style(UPPER, "negative"))
    assert "Monado, is not running" in xr_environment.output and "desktop view" in xr_environment.output
    xr_environment.wait_until(lambda: "Monado" in xr_environment.title, "the runtime's name in the title")
    xr_environment.send_keys("space")
    xr_environment.wait_for_colours(xr_environment.grab_window, apply_style(UPPER, "faded"))
    xr_environment.start_monado()
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "faded"))
    assert xr_environment.output.count("is not running") == 1
    xr_environment.send_keys("Escape")
    assert xr_environment.wait_for_exit() == 0


@pytest.mark.only_on("linux")  # Wine's Direct3D 12 cannot share fences
def test_webgpu_paints_the_headset(xr_environment):
    xr_environment.start_monado()
    # A software adapter takes a minute to time the variants at a headset's size.
    (xr_environment.directory / "sitecustomize.py").write_text(
        "from viewer.inference import autotune; autotune.BENCHMARK_SIZE = autotune.Size(64, 64)"
    )
    software_adapter_environment = {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "PYTHONPATH": str(xr_environment.directory),
    }
    xr_environment.start_viewer_in_window("--display", "headset", "--backend", "webgpu", **software_adapter_environment)
    xr_environment.wait_for_colours(
        xr_environment.grab_headset, *(apply_style(colour, "negative") for colour in (UPPER, LOWER, LEFT_BOX))
    )
    assert "WebGPU" in xr_environment.output
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0
