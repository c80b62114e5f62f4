"""Times touch queries and the character controller in generated scenes of a million triangles."""

import time
from dataclasses import replace

import numpy as np

from viewer.core.geometry import Matrix, create_look_pose
from viewer.scene.character_controller import CharacterController
from viewer.scene.data import (
    BUILT_IN_OBJECTS,
    FIRST_SPIN_TRANSFORM,
    STATIC_TRANSFORM,
    Material,
    Mesh,
    Scene,
    SceneObject,
    Spin,
)
from viewer.scene.selection import Selection

_SCULPTURE_CENTRE = np.array([0.0, 1.2, -1.0])
_SCULPTURE_RADIUS_M = 0.3


def create_sphere(radius_m: float, ring_count: int) -> Mesh:
    """Returns a UV sphere of 4 * ring_count ** 2 triangles."""
    polar, azimuth = np.meshgrid(np.linspace(0, np.pi, ring_count + 1), np.linspace(0, 2 * np.pi, 2 * ring_count + 1))
    normals = np.dstack([np.sin(polar) * np.cos(azimuth), np.cos(polar), np.sin(polar) * np.sin(azimuth)])
    normals = normals.reshape(-1, 3).astype(np.float32)
    corners = np.arange(len(normals)).reshape(polar.shape)[:-1, :-1].reshape(-1, 1)
    triangles = (
        (corners + np.array([0, ring_count + 1, 1, 1, ring_count + 1, ring_count + 2])).reshape(-1, 3).astype(np.uint32)
    )
    ones = np.ones((len(normals), 4), np.float32)
    return Mesh(normals * np.float32(radius_m), normals, ones, ones, triangles, Material())


def create_million_triangle_scene() -> Scene:
    """Returns a dome, a sculpture of 500,000 triangles, and 2,000 beads around the user, 10% of them rotating."""
    rng = np.random.default_rng(0)
    bead = create_sphere(0.05, 8)
    beads = [
        SceneObject(
            f"bead {index}",
            create_look_pose((0, rng.uniform(0, 2.5), 0), rng.uniform(0, 360))
            @ create_look_pose((rng.uniform(1.5, 4), 0, 0)),
            (bead,),
            transform_index=STATIC_TRANSFORM if index % 10 else FIRST_SPIN_TRANSFORM,
        )
        for index in range(2000)
    ]
    dome = SceneObject("dome", np.eye(4), (create_sphere(6, 16),))
    sculpture = SceneObject(
        "sculpture", create_look_pose(_SCULPTURE_CENTRE.tolist()), (create_sphere(_SCULPTURE_RADIUS_M, 350),)
    )
    return Scene("a million triangles", (*BUILT_IN_OBJECTS, dome, sculpture, *beads), (Spin(np.eye(4), 10),))


def measure_touch(frame_count: int = 300) -> dict[str, float]:
    """Returns median milliseconds per frame for two hands: far from any surface, and on or just above the sculpture.

    Touched objects are skipped, so the selection is cleared every frame to measure the worst case.
    """
    scene = create_million_triangle_scene()
    selection = Selection(scene)
    selection.wait_for_collision_index()
    rng = np.random.default_rng(1)

    def sample_distant_pose() -> Matrix:
        return create_look_pose(rng.uniform((-0.5, 0.8, -0.3), (0.5, 1.8, 0.5)).tolist(), *rng.uniform(0, 360, 2))

    def sample_contact_pose() -> Matrix:
        radial_offset = create_look_pose((_SCULPTURE_RADIUS_M + rng.uniform(0, 0.04), 0, 0))
        return create_look_pose(_SCULPTURE_CENTRE.tolist(), *rng.uniform(0, 360, 2)) @ radial_offset

    medians_ms = {}
    for name, sample_pose in (("away_ms", sample_distant_pose), ("near_ms", sample_contact_pose)):
        times_s = []
        for frame_index in range(frame_count):
            grips = sample_pose(), sample_pose()
            group_transforms = scene.compute_group_transforms(frame_index / 90, grips)
            selection.clear_touched()
            start_s = time.perf_counter()
            selection.touch_with_hands(frame_index / 90, grips, group_transforms)
            times_s.append(time.perf_counter() - start_s)
        medians_ms[name] = 1000 * float(np.median(times_s))
    return medians_ms | {"walking_ms": _measure_walking_ms(3000)}


def _measure_walking_ms(frame_count: int) -> float:
    """Returns mean milliseconds per frame in a room 8 m wide whose floor, walls and ceiling are a million triangles."""
    sphere = create_sphere(1, 500)
    rng = np.random.default_rng(2)
    room = replace(sphere, positions=np.clip(6 * sphere.positions, (-4, -1.5, -4), (4, 1.5, 4)).astype("f4"))
    scene = Scene("room", (*BUILT_IN_OBJECTS, SceneObject("room", create_look_pose((0, 1.5, 0)), (room,))))
    index = Selection(scene).get_collision_index(True)
    assert index
    controller = CharacterController(index)
    foot_position = np.zeros(3)
    start_s = time.perf_counter()
    for angle in rng.uniform(0, 2 * np.pi, frame_count // 300).repeat(300):
        foot_position = controller.move_feet(foot_position, np.array([np.cos(angle), 0, np.sin(angle)]) * 1.4 / 90, 1.6)
    return 1000 * (time.perf_counter() - start_s) / frame_count
