"""A scene and two styles in which each colour identifies a surface and the net that styled it."""

import base64
import json
import math

import numpy as np
from PIL import Image

from tests.tiny_nets import write_affine_net

UPPER = (200, 60, 40)
LOWER = (40, 90, 180)
LEFT_BOX = (60, 170, 70)
RIGHT_BOX = (190, 170, 50)
# Colour, then left, right, bottom, top and z. The wall's halves meet at eye height.
PANELS = {
    "upper": (UPPER, (-30, 30, 1.6, 30, -4)),
    "lower": (LOWER, (-30, 30, -30, 1.6, -4)),
    "left_box": (LEFT_BOX, (-0.9, -0.5, 1.9, 2.3, -1.2)),
    "right_box": (RIGHT_BOX, (0.5, 0.9, 1.9, 2.3, -1.2)),
}
# Gains, offsets, and the colours of the style image's upper and lower halves.
STYLES = {
    "negative": ((-1, -1, -1), (255, 255, 255), ((255, 0, 255), (0, 255, 255))),
    "faded": ((0.5, 0.5, 0.5), (120, 120, 120), ((255, 128, 0), (128, 0, 255))),
}


def apply_style(colour, style):
    gains, offsets, _ = STYLES[style]
    return tuple(np.multiply(colour, gains) + offsets)


def get_style_image_colours(style):
    return STYLES[style][2]


def find_colour_centroid(eye, colour, tolerance=3):
    """Returns the centroid (x, y) of the pixels of `colour`, in 0..1 from the top left, or None if there are few."""
    mask = np.ones(eye.shape[:2], bool)
    for channel, level in enumerate(colour):
        plane = np.ascontiguousarray(eye[..., channel])
        mask &= (plane >= math.ceil(level - tolerance)) & (plane <= math.floor(level + tolerance))
    rows, columns = np.nonzero(mask)
    return np.array([columns.mean() / eye.shape[1], rows.mean() / eye.shape[0]]) if len(rows) > 150 else None


def write_styles(directory):
    for name, (gains, offsets, halves) in STYLES.items():
        pixels = np.array(halves, np.uint8)[:, None].repeat(32, 0).repeat(64, 1)
        Image.fromarray(pixels).save(directory / f"{name}.png")
        yield write_affine_net(directory / f"{name}.onnx", gains, offsets)


def write_scene(path, panels=PANELS):
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4").tobytes()
    gltf = {
        "asset": {"version": "2.0"},
        "extensionsUsed": ["KHR_materials_unlit"],
        "buffers": [{"byteLength": 72, "uri": "data:application/octet-stream;base64," + _encode_base64(corners)}],
        "bufferViews": [{"buffer": 0, "byteLength": 72}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 6, "type": "VEC3", "min": [0, 0, 0], "max": [1, 1, 0]}
        ],
        "scene": 0,
        "scenes": [{"nodes": list(range(len(panels))), "extras": {"stylevr_start": [0, 0, 0]}}],
        "nodes": [],
        "meshes": [],
        "materials": [],
    }
    for index, (name, (colour, (left, right, bottom, top, z))) in enumerate(panels.items()):
        linear = [((level / 255 + 0.055) / 1.055) ** 2.4 for level in colour]
        gltf["materials"].append(
            {"pbrMetallicRoughness": {"baseColorFactor": [*linear, 1]}, "extensions": {"KHR_materials_unlit": {}}}
        )
        gltf["meshes"].append({"primitives": [{"attributes": {"POSITION": 0}, "material": index}]})
        gltf["nodes"].append(
            {"name": name, "mesh": index, "translation": [left, bottom, z], "scale": [right - left, top - bottom, 1]}
        )
    path.write_text(json.dumps(gltf))
    return path


def _encode_base64(data):
    return base64.b64encode(data).decode()
