"""The splats' pixels: in a job's view, in the eyes with the style off, and in the viewer."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from OpenGL import GL

from tests.render.stage import SQUARE_FOV, Camera
from tests.splats.generated_scans import create_random_splats, read_splats
from tests.splats.reference_rasteriser import rasterise_splats
from tests.viewing import run_capture
from viewer.core.geometry import Eye, Size, create_look_pose
from viewer.render import splat_source
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.splat_pass import SplatPass
from viewer.render.splat_sorter import SplatSorter, sort_splats
from viewer.render.splat_view_schedule import SLICE_COUNT
from viewer.render.view_source import HistoryKey
from viewer.scene.data import BUILT_IN_OBJECTS, SKY, Scene
from viewer.scene.load import load_scene
from viewer.scene.splats.data import SplatScan

SIDE_PX = 64
EYE = Eye(create_look_pose((0.2, 1.5, 2.5), 10, -30), SQUARE_FOV)


def create_bare_scene(splats):
    """Has no proxy mesh, and a black background."""
    return Scene("splats", BUILT_IN_OBJECTS, splat_scan=SplatScan(splats, "", (0, 0, 0), (0, 0, 0)))


def draw_job_view(camera, eye, *row_bounds):
    source = camera.eye_pass.source
    samples = camera.own(MultisampleTarget(camera.size))
    image = GBuffer.allocate(camera, camera.size)
    for rows in map(range, row_bounds, row_bounds[1:]):
        source.draw_view(source.get_snapshot(0.0, (eye,), (None, None)), HistoryKey(0), rows, samples, image)
    return image.read_colour().astype(int)


def create_eyes(x_m, yaw_deg):
    head = create_look_pose((x_m, 1.6, 0), yaw_deg, -25)
    return tuple(Eye(head @ create_look_pose((offset_m, 0, 0)), SQUARE_FOV) for offset_m in (-0.032, 0.032))


def compute_rms(first, second):
    return np.sqrt(np.mean(np.square(first - second)))


@pytest.mark.parametrize("seed", range(3))
def test_view_matches_the_reference_rasteriser_in_any_slices(gl, seed):
    splats = create_random_splats(1500, seed, spread=1.5, scale=0.08)
    colour, opacity = rasterise_splats(splats, np.linalg.inv(EYE.pose), 1.0, SIDE_PX)
    with Camera(create_bare_scene(splats)) as camera:
        whole = draw_job_view(camera, EYE, 0, SIDE_PX)
        np.testing.assert_array_equal(draw_job_view(camera, EYE, 0, 1, 7 + 20 * seed, SIDE_PX), whole)
    is_translucent = opacity < 0.5
    is_opaque = opacity > 0.9
    assert min(is_translucent.mean(), is_opaque.mean()) > 0.1
    assert compute_rms(whole[is_translucent], colour[is_translucent]) < 2.5
    assert compute_rms(whole[is_opaque], colour[is_opaque] / opacity[is_opaque, None]) < 2


def test_robot_matches_the_reference_rasteriser_from_its_files_coordinates(gl, third_party_data):
    path = third_party_data / "splats/formats/playbot.ply"
    scene = load_scene(str(path))
    eye = Eye(create_look_pose((0.3, 1.2, -1.0), 10, -40), SQUARE_FOV)
    colour, opacity = rasterise_splats(read_splats(path), np.linalg.inv(eye.pose) @ scene.rest_from_file, 1.0, 128)
    with Camera(scene, Size(128, 128)) as camera:
        view = camera.render_view(eye)
    is_opaque = opacity > 0.98
    assert is_opaque.mean() > 0.3 and np.linalg.det(scene.rest_from_file) > 0
    assert compute_rms(view.colour[is_opaque], colour[is_opaque].clip(0, 255)) < 2.5


def test_view_over_the_fragment_budget_is_the_same_image_from_fewer_fragments(gl, monkeypatch):
    fragment_counts = []
    views = []
    (query,) = GL.glGenQueries(1)
    with Camera(create_bare_scene(create_random_splats(1500, spread=1.5, scale=0.2))) as camera:
        for budget in (math.inf, 1e6):
            monkeypatch.setattr(splat_source, "_JOB_FRAGMENT_BUDGET", budget)
            GL.glBeginQuery(GL.GL_SAMPLES_PASSED, query)
            views.append(draw_job_view(camera, EYE, 0, SIDE_PX))
            GL.glEndQuery(GL.GL_SAMPLES_PASSED)
            fragment_counts.append(int(GL.glGetQueryObjectuiv(query, GL.GL_QUERY_RESULT)))
    GL.glDeleteQueries(1, [query])
    assert fragment_counts[1] < 0.5 * fragment_counts[0]
    assert compute_rms(*views) < 12


def test_floater_fades_out_near_the_eye(gl):
    floater = replace(
        create_random_splats(1, spread=0, scale=0.01), colours=np.ones((1, 3), "f4"), opacities=np.ones(1, "f4")
    )
    with Camera(create_bare_scene(floater)) as camera:
        far, near = (camera.render_view(Eye(create_look_pose((0, 0, z)), SQUARE_FOV)).colour for z in (0.4, 0.09))
    assert far.max() > 50 and near.max() == 0


def test_open_scan_has_a_sky_and_a_ground(gl, yard_scene):
    with Camera(yard_scene) as camera:
        view = camera.render_view(Eye(create_look_pose((0, 1.6, 30)), SQUARE_FOV))
    red, _, blue = view.colour[:10].mean((0, 1))
    assert (view.object_ids[:30] == SKY).all() and blue > red + 20
    assert (view.object_ids[36:] == len(yard_scene.objects) - 1).all()
    lightened_floor = 255 * np.array([0.58, 0.48, 0.38])
    np.testing.assert_allclose(view.colour[-8:].mean((0, 1)), lightened_floor, atol=12)


def test_unstyled_eyes_follow_a_moving_head_with_one_slice_in_each_frame(gl, yard_scene, monkeypatch):
    fractions = []
    draw_slice = SplatPass.draw_slice

    def record_slice(splat_pass, target, start_fraction, stop_fraction):
        fractions.append(stop_fraction - start_fraction)
        draw_slice(splat_pass, target, start_fraction, stop_fraction)

    with Camera(yard_scene, Size(96, 96)) as camera:
        first_views = camera.render_views(create_eyes(0, 0))
        monkeypatch.setattr(SplatPass, "draw_slice", record_slice)
        for frame_index in range(1, 16):
            eyes = create_eyes(0.015 * frame_index, frame_index)
            views = camera.render_views(eyes, time_s=frame_index / 90)
        assert fractions == pytest.approx([1 / SLICE_COUNT] * 15)
        for view, first_view, eye in zip(views, first_views, eyes, strict=True):
            expected = camera.render_view(eye).colour
            assert compute_rms(view.colour, expected) < min(7, compute_rms(first_view.colour, expected) / 3)

        eyes = create_eyes(1, 120)
        view = camera.render_views(eyes, time_s=16 / 90)[0]
        fractions.clear()
        camera.render_views(eyes, time_s=17 / 90)
        assert fractions == []
        assert compute_rms(view.colour, camera.render_view(eyes[0]).colour) < 7


@given(st.integers(0, 10**6), st.floats(0.2, 300))
def test_splats_are_sorted_nearest_first(seed, spread_m):
    columns = np.random.default_rng(seed).uniform(-spread_m, spread_m, (4, 500)).astype("f4")
    columns[3] = 1e-4
    indices = sort_splats(columns, (0.1, 0.0, -0.1)).indices
    distances = np.linalg.norm(columns[:3].T[indices] - (0.1, 0, -0.1), axis=1).clip(0.125)
    assert sorted(indices) == list(range(500))
    assert (distances[1:] > 0.999 * distances[:-1]).all()


def test_real_time_sort_waits_only_after_a_jump():
    columns = np.float32([[0, 0.5, 5], [0, 0, 0], [1, 1, 1], [1e-4] * 3])
    with SplatSorter(columns, sort_splats(columns, (0, 0, 0))) as sorter:
        assert sorter.get_order((0.6, 0, 0), wait=False).indices.tolist() == [0, 1, 2]
        assert sorter.get_order((0.6, 0, 0), wait=True).indices.tolist() == [1, 0, 2]
        assert sorter.get_order((5, 0, 0), wait=False).indices.tolist() == [2, 1, 0]


def test_viewer_paints_a_scan_and_toggles_back_to_its_colours(tmp_path, yard_path):
    head = [0, 1.6, 0, -0.259, 0, 0, 0.966]
    script = [{"head": head}, {"head": head, "right": {"grip": 1}}]
    options = "--scene", yard_path, "--style", "ink", "--eye-size", "64x64", "--motifs", 0, "--backend", "cpu"
    capture = run_capture(tmp_path / "capture", *options, script=script)
    painted, unstyled = map(capture.read_eyes, (0, 1))
    is_red = unstyled[..., 0] > unstyled[..., 1] + 120
    assert is_red.mean((1, 2)).min() > 0.02
    assert compute_rms(painted[is_red], unstyled[is_red]) > 25
