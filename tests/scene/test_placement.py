import logging

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.scene.generated_scenes import (
    FILE_FROM_UPRIGHT,
    UNITS_M,
    create_box,
    create_dome,
    generate_room,
    generate_town,
    save_shapes,
)
from tests.scene.gltf_files import TRIANGLE, GltfBuilder, get_file_objects, get_triangle_corners
from viewer.scene.load import load_scene

ROOM = (-3, 0, -4), (3, 2.6, 4)


def load_shapes(directory, *shapes, two_sided=False, **options):
    gltf = GltfBuilder(materials=[{"doubleSided": two_sided}])
    for shape in shapes:
        gltf.add_mesh_node(np.float32(shape).reshape(-1, 3), material=0)
    return gltf.save_and_load(directory, **{"start": None} | options)


def get_bounds(scene):
    points = get_triangle_corners(scene).reshape(-1, 3)
    return points.min(axis=0), points.max(axis=0)


def get_start_position(scene):
    return np.linalg.inv(scene.rest_from_file)[:3, 3]


def measure_body_clearance(scene):
    """Returns the distance in metres from the user's waist or head to the nearest surface."""
    triangles = get_triangle_corners(scene)
    body = [np.tile((0, height, 0), (len(triangles), 1)) for height in (1.0, 1.6)]
    return min(
        np.linalg.norm(trimesh.triangles.closest_point(triangles, points) - points, axis=1).min() for points in body
    )


@settings(max_examples=12)
@given(st.tuples(*[st.floats(-500, 500)] * 3), st.floats(-1.5, 1.5), st.floats(-2, 2), st.sampled_from([0.5, 0.8, 2.3]))
def test_a_room_starts_on_its_floor_clear_of_furniture_and_walls(tmp_path_factory, shift, x, z, height):
    furniture = create_box((x - 1, 0, z - 1), (x + 1, height, z + 1))
    partition = create_box((-3, 0, 1), (1, 2.6, 1.01))
    shapes = [shape + shift for shape in (create_box(*ROOM, inward=True), furniture, partition)]
    scene = load_shapes(tmp_path_factory.getbasetemp(), *shapes, heading_deg=0)
    low, high = get_bounds(scene)
    assert_allclose([low[1], *(high - low)], [0, 6, 2.6, 8], atol=1e-3)
    assert (low[::2] < 0).all() and (high[::2] > 0).all()
    assert measure_body_clearance(scene) > 0.6


def test_a_house_with_thick_slabs_on_a_vast_lawn_starts_at_ground_level(tmp_path):
    lawn = create_box((-400, -1, -400), (400, -0.1, 400))
    slabs = [create_box((-3, y - 0.1, -4), (3, y, 4)) for y in (0, 2.7, 5.4)]
    walls = [create_box((x, 0, -4), (x + 0.1, 5.4, 4)) for x in (-3, 2.9)]
    pots = [trimesh.creation.icosphere(2, 0.2).triangles + np.array((x, 0.2, x)) for x in (-2, 2)]
    scene = load_shapes(tmp_path, lawn, *slabs, *walls, *pots)
    assert abs(get_start_position(scene)[1]) < 0.11 and np.linalg.norm(get_start_position(scene)) < 10
    assert measure_body_clearance(scene) > 0.6


def test_furnished_room_takes_priority_over_the_landscape(tmp_path):
    hills = [trimesh.creation.icosphere(1, 30).triangles + np.array((x, 0, -200)) for x in (-200, 200)]
    vase = trimesh.creation.icosphere(3, 0.3).triangles + np.array((1, 0.3, -2))
    scene = load_shapes(
        tmp_path, create_box((-400, -9, -400), (400, -5, 400)), *hills, create_box(*ROOM, inward=True), vase
    )
    assert (np.abs(get_start_position(scene)) < (3, 0.01, 4)).all()


def test_room_far_below_a_moon_is_not_classified_as_a_ground_plane(tmp_path):
    moon = create_box((50, 900, 50), (51, 901, 51))
    scene = load_shapes(tmp_path, *generate_room(np.random.default_rng(0)), moon)
    assert_upright(scene, "y", 1)
    assert (np.abs(get_start_position(scene)) < (4, 0.01, 4)).all()


def test_a_furnished_two_sided_box_is_a_room_though_its_faces_point_out(tmp_path):
    scene = load_shapes(tmp_path, create_box(*ROOM), create_box((0, 0, 0), (1, 1, 1)), two_sided=True)
    assert_allclose([bound[1] for bound in get_bounds(scene)], [0, 2.6], atol=1e-4)


@pytest.mark.parametrize(("units", "name"), [(100, "centimetres"), (1000, "millimetres"), (1 / 0.0254, "inches")])
def test_room_in_other_units_is_rescaled_and_the_unit_is_logged(tmp_path, caplog, units, name):
    with caplog.at_level(logging.INFO, "viewer"):
        low, high = get_bounds(load_shapes(tmp_path, create_box(*ROOM, inward=True) * units))
    assert_allclose([low[1], *(high - low)], [0, 6, 2.6, 8], atol=1e-3)
    assert name in caplog.text


@pytest.mark.parametrize("up", ["y", "z"])
def test_a_bottle_stands_on_the_end_that_is_at_the_origin(tmp_path, up):
    assert_upright(
        load_scene(str(save_shapes(tmp_path / "a.obj", [create_box((-0.1, 0, -0.1), (0.1, 0.6, 0.1))], up))), up, 1
    )


def test_a_flat_stl_part_is_not_mistaken_for_ground(tmp_path):
    trimesh.creation.box((80, 60, 4)).export(tmp_path / "plate.stl")
    low, high = get_bounds(load_scene(str(tmp_path / "plate.stl"), heading_deg=0))
    assert_allclose(high - low, np.multiply((80, 4, 60), 5.5 / 80), atol=1e-6)


def test_the_start_is_in_the_files_units_and_the_scale_applies_about_it(tmp_path):
    assert_allclose(
        get_triangle_corners(load_shapes(tmp_path, TRIANGLE, scale=2, start=(1, 0, 3))), [2 * (TRIANGLE - (1, 0, 3))]
    )


def test_a_scale_can_make_a_model_into_a_room(tmp_path):
    low, high = get_bounds(load_shapes(tmp_path, create_box(*ROOM, inward=True) / 10, scale=10))
    assert_allclose([low[1], high[1]], [0, 2.6], atol=1e-4)


def assert_upright(scene, up, unit_m):
    assert_allclose(scene.rest_from_file[1, :3], FILE_FROM_UPRIGHT[up][1] * unit_m, atol=1e-9)


@pytest.mark.parametrize("roofed", [True, False])
@pytest.mark.parametrize("unit", UNITS_M)
@pytest.mark.parametrize("up", FILE_FROM_UPRIGHT)
def test_start_is_inside_a_room_for_any_up_axis_unit_and_offset(tmp_path, caplog, up, unit, roofed):
    rng = np.random.default_rng([roofed, *map(ord, up + unit)])
    shapes = generate_room(rng, roofed)
    shift = rng.uniform(-1, 1, 3) * rng.choice([0, 5e6, 5e8])
    can_override_gltf = up == "y" or (up == "z" and roofed)
    path = save_shapes(
        tmp_path / rng.choice(["room.obj", "room.glb"][: 2 if can_override_gltf else 1]),
        shapes,
        up,
        UNITS_M[unit],
        shift,
    )
    with caplog.at_level(logging.INFO, "viewer"):
        scene = load_scene(str(path))
    assert_upright(scene, up, UNITS_M[unit])
    assert_allclose(get_triangle_corners(scene)[..., 1], np.concatenate(shapes)[..., 1], atol=1e-3)
    assert measure_body_clearance(scene) > 0.6
    assert f"{up.upper()} is up and its units are {unit}" in caplog.text


@pytest.mark.parametrize(
    ("name", "up", "unit_m", "layout", "clearance_m"),
    [
        ("town.glb", "y", 1, (), 3),
        ("town.obj", "z", 0.01, (), 3),
        ("towers.glb", "y", 1, (5, 20, 12, (70, 110)), 3),
        ("city.obj", "z", 1, (12, 70, 20, (20, 150)), 4),
    ],
)
def test_a_town_keeps_its_size_and_starts_in_a_street_looking_along_it(tmp_path, name, up, unit_m, layout, clearance_m):
    scene = load_scene(str(save_shapes(tmp_path / name, generate_town(np.random.default_rng(0), *layout), up, unit_m)))
    assert_upright(scene, up, unit_m)
    assert get_bounds(scene)[0][1] == pytest.approx(-1, abs=1e-3)
    houses = get_triangle_corners(scene)[12:].reshape(-1, 36, 3)[..., ::2]
    for ahead_m in (0, 5, 10):
        gaps = np.maximum(houses.min(axis=1) - (0, -ahead_m), (0, -ahead_m) - houses.max(axis=1)).clip(0)
        assert np.linalg.norm(gaps, axis=1).min() > clearance_m


def test_z_up_terrain_is_an_environment_but_a_plate_is_an_object(tmp_path):
    flat = trimesh.Trimesh([(0, 0, 0), (0, 0, 80), (80, 0, 80), (80, 0, 0)], [(0, 1, 2), (0, 2, 3)])
    land = flat.subdivide().subdivide().subdivide().triangles.copy()
    land[..., 1] = np.sin(land[..., 0] / 9)
    assert_upright(load_scene(str(save_shapes(tmp_path / "land.obj", [land], "z"))), "z", 1)
    assert load_scene(
        str(save_shapes(tmp_path / "plate.obj", [create_box((0, 0, 0), (80, 4, 80))], "z"))
    ).has_generated_ground


def load_town_with_sky(directory, sky, name, **material):
    gltf = GltfBuilder(materials=[material])
    for shape in generate_town(np.random.default_rng(0), blocks=2):
        gltf.add_mesh_node(np.float32(shape).reshape(-1, 3))
    gltf.add_item("nodes", name=name, mesh=gltf.add_mesh(np.float32(sky).reshape(-1, 3), material=0))
    return gltf.save_and_load(directory, start=None)


@pytest.mark.parametrize(
    ("sky", "name", "material"),
    [
        (create_dome(300), "Sphere", {}),
        (np.maximum(create_dome(100), (-100, 0, -100)), "Sky_01", {}),
        (
            create_dome(200, inward=False)[create_dome(200)[..., 1].min(axis=1) >= 0] * (1, 0.5, 1),
            "Half",
            {"doubleSided": True},
        ),
        (create_box((-40, -80, -40), (40, 80, 40), inward=True), "Cube", {}),
        (create_box((-300, -300, -300), (300, 300, 300), inward=True), "Cube", {"emissiveFactor": [1, 1, 1]}),
    ],
    ids=["sphere", "named", "flattened dome", "box through the ground", "glowing box"],
)
def test_sky_is_a_backdrop_and_not_a_ceiling(tmp_path, sky, name, material):
    scene = load_town_with_sky(tmp_path, sky, name, **material)
    assert_upright(scene, "y", 1)
    assert [scene_object.name for scene_object in get_file_objects(scene) if scene_object.is_backdrop] == [name]
    assert get_start_position(scene)[1] == pytest.approx(0, abs=1e-3)


def test_a_box_around_a_town_is_its_sky_and_its_ground(tmp_path):
    towers = generate_town(np.random.default_rng(0), block_m=5, street_m=3)[1:]
    scene = load_shapes(tmp_path, np.concatenate(towers), create_box((-90, 0, -90), (90, 90, 90), inward=True))
    assert_upright(scene, "y", 1)
    assert [scene_object.is_backdrop for scene_object in get_file_objects(scene)] == [False, False, True]
    assert [len(scene_object.meshes[0].triangles) for scene_object in get_file_objects(scene)[1:]] == [2, 10]
    assert (np.abs(get_start_position(scene)) < (15, 1e-3, 15)).all()


def test_a_sky_that_is_merged_into_the_town_is_found(tmp_path):
    shapes = generate_town(np.random.default_rng(0), blocks=2)
    scene = load_shapes(tmp_path, np.concatenate([*shapes, create_dome(300)]))
    assert_upright(scene, "y", 1)
    assert [
        (scene_object.is_backdrop, len(scene_object.meshes[0].triangles)) for scene_object in get_file_objects(scene)
    ] == [
        (False, 60),
        (True, 320),
    ]
    assert get_start_position(scene)[1] == pytest.approx(0, abs=1e-3)


def test_unlit_hall_is_not_a_sky(tmp_path):
    hall = create_box((-30, -1, -30), (30, 40, 30), inward=True)
    scene = load_town_with_sky(tmp_path, hall, "Skylight hall", extensions={"KHR_materials_unlit": {}})
    assert not any(scene_object.is_backdrop for scene_object in get_file_objects(scene))


@pytest.mark.parametrize(
    "node",
    [{"name": "Spawn Point"}, {"name": "PlayerStart.001"}, {"extensions": {"HUBS_components": {"spawn-point": {}}}}],
)
def test_start_is_at_the_spawn_point_facing_away_from_the_nearest_wall(tmp_path, node):
    gltf = GltfBuilder()
    gltf.add_mesh_node(np.float32(100 * create_box(*ROOM, inward=True)).reshape(-1, 3))
    gltf.add_item("nodes", name="enemy spawn")
    gltf.add_item("nodes", translation=[0, 90, -350], **node)
    scene = gltf.save_and_load(tmp_path, start=None)
    assert_allclose(get_start_position(scene), (0, 0, -350), atol=1e-3)
    assert_allclose(get_bounds(scene), [(-3, 0, -7.5), (3, 2.6, 0.5)], atol=1e-3)


def test_options_override_automatic_placement(tmp_path):
    scene = load_shapes(tmp_path, create_box(*ROOM, inward=True), up="x", scale=2, heading_deg=90)
    assert_upright(scene, "x", 2)
    assert_allclose(scene.rest_from_file[2, :3], (0, -2, 0), atol=1e-9)  # with X up, +Y lies to the left
    assert get_bounds(scene)[0][1] == pytest.approx(0, abs=1e-4)
    explicit_scene = load_shapes(tmp_path, TRIANGLE, start=(1, 0, 0), up="z", heading_deg=180)
    assert_allclose(get_triangle_corners(explicit_scene), [[(1, 0, 0), (0, 0, 0), (1, 0, 1)]], atol=1e-9)


def test_reload_preserves_the_placement(tmp_path):
    first = load_shapes(tmp_path, create_box(*ROOM, inward=True))
    edited = create_box(*ROOM, inward=True), create_box((-1, 0, -1), (1, 1, 3))
    assert np.linalg.norm(get_start_position(load_shapes(tmp_path, *edited)) - get_start_position(first)) > 0.5
    assert_allclose(
        get_triangle_corners(load_shapes(tmp_path, *edited, previous=first))[:12], get_triangle_corners(first)
    )
