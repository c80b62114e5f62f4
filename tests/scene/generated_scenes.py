"""Generates rooms and towns as triangles, in metres with Y up, and saves them with other axes and units."""

import numpy as np
import trimesh

from tests.scene.gltf_files import GltfBuilder

UNITS_M = {"metres": 1, "centimetres": 0.01, "millimetres": 0.001, "inches": 0.0254}
# For row vectors.
FILE_FROM_UPRIGHT = {"y": np.eye(3), "z": np.eye(3)[:, [2, 0, 1]], "x": np.eye(3)[:, [1, 2, 0]]}


def create_box(low, high, inward=False):
    return trimesh.creation.box(bounds=[low, high]).triangles[:, :: -1 if inward else 1]


def generate_room(rng, roofed=True):
    """Returns thick walls around a floor at height 0, with furniture against each wall and a table."""
    x, height, z = rng.uniform((2, 2.3, 2), (4, 3.2, 4))
    shapes = [
        create_box((-x - 0.1, y - 0.1, -z - 0.1), (x + 0.1, y, z + 0.1))
        for y in (0, height + 0.1)[: 2 if roofed else 1]
    ]
    for side in (-1, 1):
        shapes += [create_box((side * (x + 0.05) - 0.05, 0, -z), (side * (x + 0.05) + 0.05, height, z))]
        shapes += [create_box((-x, 0, side * (z + 0.05) - 0.05), (x, height, side * (z + 0.05) + 0.05))]
        low_z, low_x, side_height, end_height = rng.uniform((-1, -1, 0.4, 0.8), (0, 0, 1, 2))
        shapes += [create_box((side * (x - 0.3) - 0.3, 0, low_z), (side * (x - 0.3) + 0.3, side_height, low_z + 1))]
        shapes += [create_box((low_x, 0, side * (z - 0.25) - 0.25), (low_x + 1, end_height, side * (z - 0.25) + 0.25))]
    legs = [create_box((a, 0, b), (a + 0.05, 0.7, b + 0.05)) for a in (0.8 - x, 1.55 - x) for b in (0.7 - z, 1.25 - z)]
    return [*shapes, *legs, create_box((0.8 - x, 0.7, 0.7 - z), (1.6 - x, 0.74, 1.3 - z))]


def generate_town(rng, blocks=5, block_m=12, street_m=8, heights_m=(5, 12)):
    corners = (np.arange(blocks) - blocks / 2) * (block_m + street_m) + street_m / 2
    half_width = street_m - corners[0]
    houses = [
        create_box((x, 0, z), (x + block_m, rng.uniform(*heights_m), z + block_m)) for x in corners for z in corners
    ]
    return [create_box((-half_width, -1, -half_width), (half_width, 0, half_width)), *houses]


def create_dome(radius, inward=True):
    return trimesh.creation.icosphere(2, radius).triangles[:, :: -1 if inward else 1]


def save_shapes(path, shapes, up="y", unit_m=1, shift=(0, 0, 0)):
    """Writes OBJ or GLB, by the suffix of `path`. `shift` is in the file's units."""
    shapes = [shape.reshape(-1, 3) @ FILE_FROM_UPRIGHT[up] / unit_m for shape in shapes]
    if path.suffix == ".glb":
        gltf = GltfBuilder()
        for shape in shapes:
            gltf.add_item("nodes", mesh=gltf.add_mesh(np.float32(shape)), translation=list(shift))
        return gltf.save_file(path)
    lines = []
    for index, shape in enumerate(shapes):
        lines += [f"o part{index}", *(f"v {x} {y} {z}" for x, y, z in (shape + shift).tolist())]
        lines += [
            f"f {vertex_index} {vertex_index + 1} {vertex_index + 2}" for vertex_index in range(-len(shape), 0, 3)
        ]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path
