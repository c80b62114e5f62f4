"""Builds input scripts that point, paint and operate the menu, and a test scene to run them in."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import trimesh
from PIL import Image
from trimesh.exchange.gltf import export_glb

from tests.tiny_nets import write_affine_net
from tests.viewing import write_boxes
from viewer.core.frame import State
from viewer.core.geometry import create_facing_pose, create_look_pose, decompose_pose
from viewer.inference.style_files import Style
from viewer.scene.hand import GRIP_POINTING_RAY
from viewer.ui.menu_layout import MENU_TEXTURE_SIZE, MenuStatus, build_adjust_items, build_menu_items


def get_pointing_pose(target, tip=(0.2, 1.3, -0.3)):
    """Returns the right grip pose whose fingertip is at `tip` and points at `target`."""
    tip = np.array(tip, float)
    return decompose_pose(create_facing_pose(tip, target - tip) @ np.linalg.inv(create_facing_pose(*GRIP_POINTING_RAY)))


def get_aim_pose(target, origin=(0.2, 1.3, -0.3)):
    """Returns the aim pose at `origin` whose ray passes through `target`."""
    return decompose_pose(create_facing_pose(np.array(origin, float), np.subtract(target, origin)))


def script_stroke(start, end, button="a", step_count=6, **options):
    lines = [
        {"right": {"pose": get_pointing_pose(point, **options), button: True}}
        for point in np.linspace(start, end, step_count)
    ]
    return [*lines, {"right": {button: False}}]


def script_press(control, hand="right"):
    return [{hand: {control: 1}}, {hand: {control: 0}}]


def get_head_pose(yaw=0, pitch=0, position=(0, 1.6, 0)):
    return decompose_pose(create_look_pose(position, yaw, pitch))


NO_RED, NO_GREEN, NO_BLUE, UNSTYLED = range(4)
# Maps each name to (centre, extents). The sky is visible between the boxes.
BOXES = {
    "floor": ((0, -0.05, 0), (8, 0.1, 8)),
    "wall": ((0, 1.25, -3), (8, 2.5, 0.1)),
    "crate": ((-0.6, 0.5, -1.8), (0.6, 1.0, 0.6)),
    "post": ((0.4, 1.0, -1.5), (0.2, 2.0, 0.2)),
    "label": ((1.2, 1.6, -2.94), (0.8, 0.6, 0.02)),
}
STYLE_IMAGE_COLOURS = {"cyan": (200, 120, 40), "magenta": (40, 90, 220), "yellow": (90, 200, 90)}
LEFT_HAND_POSE = [-0.15, 1.25, -0.45, 0, 0, 0, 1]
OPEN_MENU = [{"left": {"pose": LEFT_HAND_POSE, "grip": 1}}, {"left": {"grip": 0}}]


def write_studio(path, nodes=(), **extras):
    """Writes BOXES and any further `nodes` as glTF. `extras` maps a box's name to its glTF extras."""

    def add_extras_and_nodes(tree):
        for node in tree["nodes"]:
            node["extras"] = extras.get(node["name"], {})
        tree["scenes"][0]["nodes"] += range(len(tree["nodes"]), len(tree["nodes"]) + len(nodes))
        tree["nodes"] += nodes

    write_boxes(path, BOXES)
    path.write_bytes(export_glb(trimesh.load(path), tree_postprocessor=add_extras_and_nodes))
    return path


def write_tints(directory):
    """Writes three styles, which zero the red, green and blue channel, and yields their --style options."""
    for gains, (name, colour) in zip(1 - np.eye(3), STYLE_IMAGE_COLOURS.items(), strict=True):
        Image.new("RGB", (30, 20), colour).save(directory / f"{name}.png")
        yield from ("--style", write_affine_net(directory / f"{name}.onnx", gains))


def classify_styles(pixels):
    """Returns each pixel's `write_tints` style index. A pixel that is not fully stylized is UNSTYLED."""
    return np.where(pixels.min(-1) <= 1, pixels.argmin(-1), UNSTYLED)


def get_style_at(capture, frame_index, point):
    """Returns the style index displayed at the world-space `point`, and asserts that both eyes agree."""
    arrays = capture.read_arrays(frame_index)
    styles = []
    for image, view, projection in zip(
        capture.read_eyes(frame_index), arrays["view"], arrays["projection"], strict=True
    ):
        x, y, _, w = projection @ view @ (*point, 1)
        row = int((1 - y / w) / 2 * image.shape[0])
        column = int((1 + x / w) / 2 * image.shape[1])
        styles.append(int(classify_styles(image[row, column])))
    assert styles[0] == styles[1], "the eyes differ"
    return styles[0]


def get_menu_point(
    label,
    slider_fraction=0.5,
    left_pose=LEFT_HAND_POSE,
    head_position=(0, 1.6, 0),
    styles=STYLE_IMAGE_COLOURS,
    scene_count=2,
    is_adjusting=False,
):
    """Returns the position of the item `label`, or of the slider after it, as docs/painting.md places the menu."""
    thumbnails = SimpleNamespace(
        styles=[Style(Path(), name) for name in styles], cycled_indices=list(range(len(styles)))
    )
    items, menu_height = build_menu_items(State(), thumbnails, 0, MenuStatus([""] * scene_count, 0, False, 1.0))
    if is_adjusting:
        items, menu_height = build_adjust_items(1.0)
    index = [item.label for item in items].index(label)
    if items[index].command is None:
        index += 1
    x, y, width, height = items[index].rect
    centre = np.add(left_pose[:3], (0, 0.05 + menu_height / 5600, 0))
    x_m = (x + height / 2 + slider_fraction * (width - height) - MENU_TEXTURE_SIZE.width / 2) / 2800
    y_m = (menu_height - 2 * y - height) / 5600
    return (create_facing_pose(centre, centre - head_position) @ (x_m, y_m, -0.08, 1))[:3]


def script_menu_click(label, **options):
    return [{"right": {"pose": get_pointing_pose(get_menu_point(label, **options))}}, *script_press("trigger")]
