"""The menu and the brush, with Touch controllers and with the mouse."""

import os
from pathlib import Path

import pytest

from tests.monado.stage import LEFT_BOX, RIGHT_BOX, STYLES, UPPER, apply_style, get_style_image_colours
from tests.painting import get_aim_pose, get_menu_point
from viewer.brush.canvas_format import read_canvas

pytestmark = pytest.mark.monado

LEFT_HAND_POSITION = (-0.1, 1.35, -0.45)


@pytest.mark.only_on("linux")  # test_headset.py covers the controllers on Windows
def test_touch_controllers_operate_the_menu_and_the_brush(xr_environment):
    def aim_controller(target, **buttons):
        # Monado's simulated controller reports one pose as both grip and aim.
        pose = get_aim_pose(target, origin=(0.2, 1.35, -0.3))
        xr_environment.remote.set_controller("right", position=tuple(pose[:3]), orientation=tuple(pose[3:]), **buttons)

    def locate_menu_entry(label):
        return get_menu_point(label, left_pose=LEFT_HAND_POSITION, styles=STYLES)

    xr_environment.start_monado()
    xr_environment.start_viewer_in_window("--display", "headset", "--view", "single", "--eye-size", "240x270")
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "negative"))
    xr_environment.wait_for_colours(xr_environment.grab_single_view, apply_style(UPPER, "negative"))
    aim_controller(locate_menu_entry("faded"))
    xr_environment.remote.set_controller("left", position=LEFT_HAND_POSITION, grip=1)
    xr_environment.wait_for_colours(xr_environment.grab_headset, (56, 61, 77))  # the menu's buttons
    aim_controller(locate_menu_entry("faded"), trigger=1)
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "faded"))
    aim_controller(locate_menu_entry("Brush"), trigger=0, a=True)
    xr_environment.wait_for_colours(
        xr_environment.grab_headset, UPPER, LEFT_BOX, excluded=[apply_style(UPPER, "faded")]
    )

    aim_controller((0, 3.3, -4), a=False, trigger=1)
    xr_environment.wait_until(
        lambda: (xr_environment.grab_headset()[0] == get_style_image_colours("negative")[0]).all(-1).any(),
        "the style on the tip",
    )
    aim_controller((0, 3.3, -4), a=True)
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "negative"), UPPER, RIGHT_BOX)
    aim_controller((0, 3.3, -4), a=False, b=True)
    xr_environment.wait_for_colours(xr_environment.grab_headset, UPPER, excluded=[apply_style(UPPER, "negative")])
    aim_controller((2, 3.3, -4), b=False)
    xr_environment.remote.set_controller("left", a=True)
    xr_environment.wait_for_colours(xr_environment.grab_headset, apply_style(UPPER, "negative"))
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0
    (canvas,) = Path(os.environ["STYLEVR_STATE"], "data/canvases").iterdir()
    assert {row.style for row in read_canvas(canvas).dabs} == {"negative"}


def test_the_mouse_paints_in_the_single_view_and_a_key_saves_it(xr_environment):
    xr_environment.start_viewer_in_window("--display", "desktop", "--view", "single", "--eye-size", "400x434")
    xr_environment.wait_for_colours(
        xr_environment.grab_single_view, apply_style(UPPER, "negative"), *get_style_image_colours("negative")
    )
    xr_environment.send_keys("b")
    xr_environment.wait_for_colours(xr_environment.grab_single_view, UPPER, excluded=[apply_style(UPPER, "negative")])
    xr_environment.send_mouse_drag(1, (0.8, 0.3))
    (centroid,) = xr_environment.wait_for_colours(xr_environment.grab_single_view, apply_style(UPPER, "negative"))
    assert centroid == pytest.approx((0.4, 0.3), abs=0.07)  # with no window manager, Wine is offset by a title bar
    xr_environment.send_keys("p", "u")
    xr_environment.wait_for_colours(xr_environment.grab_single_view, UPPER, excluded=[apply_style(UPPER, "negative")])
    xr_environment.close_window()
    assert xr_environment.wait_for_exit() == 0
    assert len(list(Path(os.environ["STYLEVR_STATE"], "shared").glob("*.png"))) == 1
