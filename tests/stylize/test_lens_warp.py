"""The lens-matched source image and the half-rate periphery, with nets that pass their input through."""

import numpy as np
import pytest
import trimesh

from tests.tiny_nets import write_affine_net, write_recurrent_net
from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.metrics import crop_centre
from viewer.core.frame import DESKTOP, OFFSCREEN, Frame
from viewer.core.geometry import Fov, Size, create_look_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.stylize.lens_warp import LENS_WARP, compute_warped_size, warp_fov

OPTICS = HEADSETS["quest3"]
EYE_SIZE = Size(207, 225)  # odd, so that the last quads are incomplete


@pytest.fixture
def scene_path(tmp_path):
    """A wall of smoothly varying colours 2 m ahead, with a post in front of it."""
    wall = trimesh.creation.box((16, 16, 0.1)).subdivide_to_size(0.6).apply_translation((0, 1.6, -2))
    x, y, _ = wall.vertices.T
    wall.visual.vertex_colors = (128 + 100 * np.sin([5 * x, 5 * y, 3 * (x + y)])).T.astype(np.uint8)
    post = trimesh.creation.box((0.2, 6, 0.2)).apply_translation((-0.8, 1.6, -1))
    trimesh.Scene([wall, post], metadata={"stylevr_lighting": {}}).export(tmp_path / "wall.glb")
    return str(tmp_path / "wall.glb")


def render_eyes(scene_path, net_path, heads, capabilities=OFFSCREEN, **options):
    """Returns the last frame's eyes and the net's resolution."""
    options = {"grain": 0.0, "shape_cues": 0.0, "style_scale": 0.65} | options
    settings = Settings(scene_path, start=(0, 0, 0), unlit=True, styles=[str(net_path)], backend="cpu", **options)
    with Viewer(settings, load_assets(settings)) as viewer:
        for index, head in enumerate(heads):
            frame = Frame(index / 90, head, OPTICS.compute_eyes(head), EYE_SIZE, capabilities=capabilities)
            viewer.draw_frame(frame, OffscreenDisplay(OPTICS, EYE_SIZE, ()))
        return np.array([image.read_colour() for image in viewer.images], int), viewer.pipeline.net_size


@pytest.mark.parametrize("seed", range(8))
def test_a_warped_image_has_the_planar_resolution_on_its_axis_with_fewer_pixels(seed):
    rng = np.random.default_rng(seed)
    fov = Fov(*rng.uniform(0.6, 1.5, 4) * (-1, 1, -1, 1))
    planar_size = Size(*rng.integers(500, 2000, 2).tolist())
    size = compute_warped_size(fov, planar_size, LENS_WARP)
    assert warp_fov(fov, LENS_WARP).compute_focal_px(size) == pytest.approx(fov.compute_focal_px(planar_size), rel=2e-3)
    assert size.width < planar_size.width and size.height < planar_size.height
    assert compute_warped_size(fov, planar_size, 0.0) == planar_size


def test_an_identity_net_reproduces_the_scene_everywhere_while_the_head_moves(gl, tmp_path, scene_path):
    net_path = write_affine_net(tmp_path / "identity.onnx", (1, 1, 1))
    heads = [create_look_pose((0.002 * index, 1.6, 0), 0.4 * index) for index in range(14)]
    expected, _ = render_eyes(scene_path, net_path, heads[-1:], start_disabled=True)
    eyes, net_size = render_eyes(scene_path, net_path, heads)
    assert net_size.width < 0.52 * EYE_SIZE.width
    errors = np.abs(eyes - expected).max(-1)
    one_pixel_error = np.abs(expected[:, :, 1:] - expected[:, :, :-1]).max(-1)
    for rows, columns in np.ndindex(3, 3):
        tile = np.s_[:, 75 * rows : 75 * rows + 75, 69 * columns : 69 * columns + 69]
        assert np.median(errors[tile]) < 0.6 * np.median(one_pixel_error[tile])
    assert np.percentile(errors, 95) < 20


def test_the_half_rate_periphery_matches_the_full_rate_lookup(gl, tmp_path, scene_path, monkeypatch):
    net_path = write_affine_net(tmp_path / "identity.onnx", (1, 1, 1))
    heads = [create_look_pose((0, 1.6, 0))]
    eyes, _ = render_eyes(scene_path, net_path, heads)
    monkeypatch.setattr("viewer.stylize.compositor._MAX_QUAD_COUNT", 0)
    expected, _ = render_eyes(scene_path, net_path, heads)
    errors = np.abs(eyes - expected)
    assert 0 < errors.mean() < 1.5
    assert not crop_centre(errors[0], OPTICS.left_fov)[8:-8, 8:-8].any()


@pytest.mark.parametrize(
    ("options", "expected_scale"),
    [({"capabilities": DESKTOP}, 0.65), ({"stabilise": False}, 0.65), ({"style_scale": 1.0}, 1.0)],
)
def test_the_source_is_planar_on_a_monitor_without_the_stabiliser_and_at_full_scale(
    gl, tmp_path, scene_path, options, expected_scale
):
    net_path = write_recurrent_net(tmp_path / "net.onnx")
    _, net_size = render_eyes(scene_path, net_path, [create_look_pose((0, 1.6, 0))], **options)
    assert net_size == EYE_SIZE.scale_by(expected_scale)
