"""Loads and renders third-party scenes."""

from pathlib import Path

import numpy as np
import pytest

from tests.render.stage import Camera
from tests.scene.gltf_files import get_file_objects, get_triangle_corners
from viewer.core.geometry import Eye, Fov, create_look_pose
from viewer.scene.data import BUILT_IN_OBJECTS
from viewer.scene.files import find_scenes
from viewer.scene.load import load_scene

ENVIRONMENTS = {"camp", "cube-room", "garage", "hotel-room", "bridge-garden", "ktx2-room", "LoadingEnvironment"}


def test_every_scene_loads_and_is_visible(third_party_data, gl):
    paths = [
        Path(name) for directory in ("scenes", "worlds") for name in find_scenes(str(third_party_data / directory))
    ]
    assert len(paths) == 29
    for path in paths:
        scene = load_scene(str(path))
        with Camera(scene) as camera:
            ahead, down = (
                camera.render_view(Eye(create_look_pose((0, 1.6, 0), 0, pitch), Fov(-1, 1, -1, 1)))
                for pitch in (0, -90)
            )
        is_model = (ahead.object_ids > 0) & (ahead.object_ids < len(BUILT_IN_OBJECTS) + len(get_file_objects(scene)))
        assert ahead.colour.std() > 30 if scene.equirect else is_model.mean() > 0.01, path
        assert ahead.depth.min() > 0.4, path
        assert down.depth[32, 32] == pytest.approx(np.inf if scene.equirect else 1.6, abs=0.05), path
        assert scene.has_generated_ground == (path.parent.name not in ENVIRONMENTS and not scene.equirect), path


def test_compressed_geometry_and_textures_are_decoded(third_party_data):
    box = load_scene(str(third_party_data / "scenes/BoxMeshopt"), start=(0, 0, 0))
    assert np.abs(get_triangle_corners(box)) == pytest.approx(0.5, abs=1e-3)
    pixels = (
        get_file_objects(load_scene(str(third_party_data / "worlds/ktx2-room")))[0]
        .meshes[0]
        .material.colour_texture.pixels
    )
    red, green, blue, alpha = np.median(pixels, (0, 1))
    assert red > green > blue + 100 and alpha == 255  # the texture is yellow


def test_the_scenes_that_trimesh_misreads_have_their_full_shape(third_party_data):
    def load_sample(name):
        return load_scene(str(third_party_data / "scenes" / name), start=(0, 0, 0))

    assert get_triangle_corners(load_sample("SimpleSparseAccessor/SimpleSparseAccessor.gltf"))[..., 1].max() == 4
    assert np.abs(get_triangle_corners(load_sample("BoxDraco/Box_Draco.glb"))) == pytest.approx(0.5, abs=1e-3)
    assert len(get_file_objects(load_sample("GpuInstancing/InstanceTest.glb"))) == 2500
