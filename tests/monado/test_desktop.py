"""The desktop view, driven by the X server's own key and mouse events."""

import pytest

from tests.monado.stage import (
    LEFT_BOX,
    PANELS,
    RIGHT_BOX,
    UPPER,
    apply_style,
    find_colour_centroid,
    get_style_image_colours,
    write_scene,
)

pytestmark = pytest.mark.monado

LEFT_BUTTON = 1
RIGHT_BUTTON = 3
WHEEL_DOWN = 5


def test_keys_and_mouse_operate_every_control(xr_environment):
    xr_environment.start_viewer_in_window("--display", "desktop", "--eye-size", "200x217")
    top, bottom, _ = xr_environment.wait_for_colours(
        xr_environment.grab_window, *get_style_image_colours("negative"), apply_style(UPPER, "negative")
    )
    assert top[1] < bottom[1]
    xr_environment.send_keys("h", "space", "space", "space")
    xr_environment.wait_for_colours(
        xr_environment.grab_window, apply_style(UPPER, "faded"), *get_style_image_colours("faded")
    )
    xr_environment.send_keys("BackSpace")
    xr_environment.wait_for_colours(xr_environment.grab_window, apply_style(UPPER, "negative"))
    xr_environment.send_keys("Tab")
    left, right = xr_environment.wait_for_colours(xr_environment.grab_window, LEFT_BOX, RIGHT_BOX)

    xr_environment.send_keys("Tab", "t", "t", "space")
    xr_environment.wait_for_colours(xr_environment.grab_window, LEFT_BOX, RIGHT_BOX, *get_style_image_colours("faded"))
    xr_environment.send_mouse_drag(LEFT_BUTTON, left)
    xr_environment.wait_for_colours(
        xr_environment.grab_window, apply_style(LEFT_BOX, "faded"), RIGHT_BOX, excluded=[LEFT_BOX]
    )
    xr_environment.send_keys("c")
    xr_environment.wait_for_colours(xr_environment.grab_window, LEFT_BOX, excluded=[apply_style(LEFT_BOX, "faded")])

    xr_environment.send_keys("t")
    xr_environment.wait_for_colours(xr_environment.grab_window, apply_style(UPPER, "faded"))
    for _ in range(10):
        xr_environment.send_mouse_drag(WHEEL_DOWN, left)
    xr_environment.wait_for_colours(xr_environment.grab_window, UPPER, RIGHT_BOX)

    def create_box_condition(condition):
        return lambda: (
            (centroid := find_colour_centroid(xr_environment.grab_window()[0], RIGHT_BOX)) is not None
            and bool(condition(*centroid))
        )

    xr_environment.send_mouse_drag(RIGHT_BUTTON, (0.3, 0.5), (0.6, 0.5))
    xr_environment.wait_until(create_box_condition(lambda x, y: x < right[0] - 0.15), "the view turning right")
    (rotated_centroid,) = xr_environment.wait_for_colours(xr_environment.grab_window, RIGHT_BOX)
    xr_environment.hold_key("s")
    xr_environment.wait_until(create_box_condition(lambda x, y: y > rotated_centroid[1] + 0.05), "the box receding")

    green = (30, 120, 90)
    write_scene(xr_environment.scene, {"upper": (green, PANELS["upper"][1])})
    xr_environment.send_keys("s", "F5")
    xr_environment.wait_for_colours(xr_environment.grab_window, green, excluded=[UPPER])
    xr_environment.send_interrupt()
    assert xr_environment.wait_for_exit() == 130


@pytest.mark.only_on("linux")  # test_messages.py covers a missing runtime on Windows
def test_auto_mode_reports_a_missing_runtime_and_uses_the_asymmetric_preset_optics(xr_environment):
    xr_environment.start_viewer_in_window("--start-off", XR_RUNTIME_JSON=str(xr_environment.directory / "absent.json"))
    xr_environment.wait_for_colours(xr_environment.grab_window, UPPER)
    xr_environment.send_keys("h")

    def measure_disparity():
        left, right = (find_colour_centroid(eye, LEFT_BOX) for eye in xr_environment.grab_window())
        return None if left is None or right is None else left[0] - right[0]

    # The disparity of infinity in a Quest 3's frusta, plus parallax at 1.2 m.
    expected = (1.376 - 0.839 + 0.0683 / 1.2) / (1.376 + 0.839)
    xr_environment.wait_until(
        lambda: measure_disparity() == pytest.approx(expected, abs=0.005), f"a disparity of {expected}"
    )
    assert "No OpenXR runtime is active" in xr_environment.output and "Error" not in xr_environment.output
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0
