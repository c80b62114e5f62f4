"""Runs `stylevr-view` offscreen and reads its captures."""

import json

import numpy as np
import trimesh
from PIL import Image

from viewer.cli.view import main

# Maps each name to (centre, extents).
ROOM = {
    "floor": ((0, -0.05, 0), (9, 0.1, 9)),
    "wall": ((0, 1.5, -3), (9, 3, 0.1)),
    "left wall": ((-4, 1.5, 0), (0.1, 3, 9)),
    "right wall": ((4, 1.5, 0), (0.1, 3, 9)),
    "post": ((0.4, 1.0, -1.5), (0.2, 2.0, 0.2)),
}


class CaptureReader:
    def __init__(self, directory):
        self.directory = directory
        self.ids = {
            name: int(object_id) for object_id, name in json.loads((directory / "objects.json").read_text()).items()
        }
        self.states = [json.loads(line) for line in (directory / "state.jsonl").read_text().splitlines()]

    def read_eyes(self, frame_index):
        return np.array(
            [Image.open(self.directory / f"{frame_index:05d}_{side}.png") for side in ("left", "right")], int
        )

    def read_arrays(self, frame_index):
        with np.load(self.directory / f"{frame_index:05d}.npz") as arrays:
            return dict(arrays)


def write_boxes(path, boxes=ROOM, occluded=False):
    """Writes a scene of grey boxes, and returns the options that load it. `occluded` enables ambient occlusion."""
    scene = trimesh.Scene(metadata={} if occluded else {"stylevr_lighting": {}})
    for name, (centre, extents) in boxes.items():
        box = trimesh.creation.box(extents).apply_translation(centre)
        box.visual.vertex_colors = (200, 200, 200, 255)
        scene.add_geometry(box, node_name=name, geom_name=name)
    scene.export(path)
    return ["--scene", path, "--start", "0,0,0"]


def run_viewer(*options):
    return main([str(option) for option in ("--display", "offscreen", *options)])


def run_capture(directory, *options, script=None):
    if script:
        directory.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, script)))
        options = (*options, "--script", directory.with_suffix(".jsonl"))
    assert run_viewer("--capture", directory, *options) == 0
    return CaptureReader(directory)
