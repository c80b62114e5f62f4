"""A scene with a skinned mesh, and an input script that exercises the viewer in it."""

import numpy as np
import trimesh

from tests.painting import OPEN_MENU, get_head_pose, script_press, script_stroke
from tests.scene.gltf_files import GltfBuilder

# With the selected style, all three styles of `write_tints` are then in view.
STYLE_OVERRIDE_OPTIONS = ["--paint", "pillar=magenta", "--paint", "floor=yellow"]


def write_skinned_scene(path):
    """Writes a floor, a wall and a pillar at z = -2, whose top bends 60° to the left in the first second."""
    gltf = GltfBuilder(scenes=[{"nodes": [0, 1, 2, 3], "extras": {"stylevr_lighting": {}}}])

    def add_mesh(positions, colour, **attributes):
        material = gltf.add_item("materials", pbrMetallicRoughness={"baseColorFactor": colour, "metallicFactor": 0})
        return gltf.add_mesh(positions, material=material, **attributes)

    def get_box_vertices(low, high, subdivision_count=0):
        box = trimesh.creation.box(bounds=[low, high])
        for _ in range(subdivision_count):
            box = box.subdivide()
        return np.float32(box.triangles.reshape(-1, 3))

    gltf.add_item("nodes", name="floor", mesh=add_mesh(get_box_vertices((-4, -0.1, -4), (4, 0, 4)), [0.3, 0.4, 0.3, 1]))
    gltf.add_item("nodes", name="wall", mesh=add_mesh(get_box_vertices((-4, 0, -3.1), (4, 2.5, -3)), [0.6] * 3 + [1]))
    positions = get_box_vertices((-0.2, 0, -2.2), (0.2, 2.4, -1.8), subdivision_count=3)
    top_weights = np.clip(positions[:, 1] - 0.7, 0, 1)
    weights = np.float32([(1 - weight, weight, 0, 0) for weight in top_weights])
    joints = np.uint8([(0, 1, 0, 0)] * len(positions))
    pillar_mesh = add_mesh(positions, [0.8, 0.3, 0.2, 1], JOINTS_0=joints, WEIGHTS_0=weights)
    gltf.add_item("nodes", name="pillar", mesh=pillar_mesh, skin=0)
    base_joint = gltf.add_item("nodes", children=[4])
    top_joint = gltf.add_item("nodes", translation=[0, 1.2, -2])
    inverse_bind_matrices = np.float32([np.eye(4), np.eye(4)])
    inverse_bind_matrices[1, 3, :3] = (0, -1.2, 2)  # column-major
    gltf.add_item("skins", joints=[base_joint, top_joint], inverseBindMatrices=gltf.add_accessor(inverse_bind_matrices))
    gltf.add_animation((top_joint, "rotation", [0, 1, 2], [(0, 0, 0, 1), (0, 0, 0.5, 0.866), (0, 0, 0, 1)]))
    return gltf.save_file(path)


def build_interaction_script():
    """Turns the head, switches style twice, opens and closes the menu, and paints a stroke in each of three styles."""
    script = [{"head": get_head_pose(yaw)} for yaw in range(6)] + 2 * script_press("trigger") + 2 * OPEN_MENU
    script += [{"actions": ["brush"]}, {"actions": []}]
    for height_m in (1.0, 1.4, 1.8):
        script += script_stroke((-1, height_m, -3), (1, height_m, -3)) + script_press("trigger")
    return script
