"""Default lighting for a scene without lighting metadata."""

import numpy as np
import pytest

from tests.render.stage import Camera, render_scene
from tests.scene.gltf_files import GltfBuilder, encode_png
from tests.viewing import write_boxes
from viewer.core.geometry import Eye, Fov, create_look_pose
from viewer.scene.load import load_scene

QUAD = np.float32([(-1, 0, -1), (-1, 0, 1), (1, 0, 1), (-1, 0, -1), (1, 0, 1), (1, 0, -1)])
DOWN = Eye(create_look_pose((0, 2, 0), 0, -90), Fov(-1, 1, -1, 1))


def build_room(grey, lights=(), **material):
    """Returns a builder for a closed box 4 m wide and 3 m high."""
    gltf = GltfBuilder(extensions={"KHR_lights_punctual": {"lights": [light for light, _ in lights]}})
    material_index = gltf.add_item(
        "materials", pbrMetallicRoughness={"baseColorFactor": [grey] * 3 + [1]}, doubleSided=True, **material
    )
    for axis, half_extent in enumerate((2, 1.5, 2)):
        for side in (-1, 1):
            corners = np.roll(QUAD, axis - 1, 1) * (2, 1.5, 2) + np.eye(3)[axis] * side * half_extent + (0, 1.5, 0)
            gltf.add_mesh_node(np.float32(corners), material=material_index, TEXCOORD_0=QUAD[:, ::2] / 2 + 0.5)
    for index, (_, node) in enumerate(lights):
        gltf.add_item("nodes", extensions={"KHR_lights_punctual": {"light": index}}, **node)
    return gltf


def test_ambient_occlusion_darkens_a_floor_only_near_an_object(gl, tmp_path):
    boxes = {"floor": ((0, -0.05, 0), (9000, 0.1, 9000)), "crate": ((-1, 0.3, 0), (1, 0.6, 1))}
    write_boxes(tmp_path / "a.glb", boxes, occluded=True)
    floor = render_scene(load_scene(str(tmp_path / "a.glb"), start=(0, 0, 0)), DOWN).colour[..., 1]
    assert floor[32, 25] < floor[32, 38] - 12  # 10 cm from the crate on its sunny side, and 90 cm
    assert np.abs(np.diff(floor[:, 44:], 2, axis=0)).max() <= 3


def test_an_occlusion_map_darkens_by_its_strength(gl, tmp_path):
    brightness_ratios = []
    for strength in (0, 0.5, 1):
        gltf = build_room(0.8, occlusionTexture={"index": 0, "strength": strength})
        gltf.add_texture(
            encode_png([[(0, 255, 255)] + [(255, 0, 0)] * 3]), sampler=gltf.add_item("samplers", magFilter=9728)
        )
        row = render_scene(gltf.save_and_load(tmp_path), DOWN).colour[32, :, 1]
        brightness_ratios.append(row[12] / row[51])
    assert (
        brightness_ratios[0] == pytest.approx(1, abs=0.03)
        and brightness_ratios[0] - 0.1 > brightness_ratios[1] > brightness_ratios[2] + 0.2
    )


@pytest.mark.parametrize("intensity", [1, 50_000])
def test_punctual_lights_colour_nearby_surfaces_at_any_intensity_scale(gl, tmp_path, intensity):
    red = {"type": "point", "color": [1, 0, 0], "intensity": intensity}, {"translation": [-1, 1, 0]}
    spot = {"type": "spot", "color": [0, 0, 1], "intensity": intensity, "spot": {"outerConeAngle": 0.4}}
    downwards = {"translation": [1, 1, 0], "rotation": [-0.7071, 0, 0, 0.7071]}
    floor = render_scene(build_room(0.5, [red, (spot, downwards)]).save_and_load(tmp_path), DOWN).colour
    assert floor[32, 16, 0] > floor[32, 16, 2] + 50 and floor[32, 48, 2] > floor[32, 48, 1] + 50
    assert abs(floor[16, 48, 2] - floor[16, 48, 1]) < 10 and floor.max() < 255


@pytest.mark.parametrize("is_indoors", [False, True])
def test_an_animated_mesh_casts_a_sun_shadow_only_where_the_sun_reaches(gl, tmp_path, is_indoors):
    gltf = build_room(0.8) if is_indoors else GltfBuilder()
    gltf.add_mesh_node(np.float32(2 * QUAD + (0, 0.01, 0)))
    board = gltf.add_mesh_node(np.float32(0.3 * QUAD + (0, 1, 0)))
    gltf.add_animation((board, "translation", [0, 1], [(0, 0, 0), (0, 50, 50)]))
    with Camera(gltf.save_and_load(tmp_path)) as camera:
        with_board = camera.render_view(DOWN, time_s=0)
        without_board = camera.render_view(DOWN, time_s=0.9)
    darkening = (without_board.colour - with_board.colour)[with_board.depth > 1.9]
    assert darkening.max() == 0 if is_indoors else darkening.max() > 40


def test_a_directional_light_is_the_sun(tmp_path):
    sun = {"type": "directional", "color": [1, 0.5, 0.25], "intensity": 3}, {"rotation": [-0.7071, 0, 0, 0.7071]}
    lighting = build_room(0.5, [sun]).save_and_load(tmp_path).lighting
    assert np.allclose([lighting.towards_sun, lighting.sun_colour], [(0, 1, 0), (1, 0.5, 0.25)], atol=1e-3)


def test_auto_exposure_brightens_only_a_dark_interior(gl, tmp_path):
    dark, pale, paler = (
        render_scene(build_room(grey).save_and_load(tmp_path), DOWN).colour[32, 32, 1] for grey in (0.06, 0.7, 0.9)
    )
    assert 110 < dark < pale < paler - 10
