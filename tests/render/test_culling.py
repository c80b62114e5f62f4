"""Frustum culling skips geometry outside the view, and changes no pixel."""

import numpy as np
import pytest
from OpenGL import GL

from tests.render.stage import (
    FORWARD_EYE,
    GREEN,
    RED,
    SIZE,
    Camera,
    create_blended_quad,
    create_object,
    create_quad,
    create_scene,
    create_texture,
    create_unlit_quad,
)
from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Eye, create_look_pose
from viewer.display.optics import HEADSETS
from viewer.gl import program
from viewer.gl.objects import create_gl_name
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.view_source import HistoryKey
from viewer.scene.data import FIRST_SPIN_TRANSFORM, STATIC_TRANSFORM, Spin

pytestmark = pytest.mark.usefixtures("gl")


def create_random_scene(rng):
    """Every alpha mode, with unique and instanced meshes that are static, spinning or mirrored, around the origin."""
    cutout_texture = create_texture([[(255, 0, 0, 0), (255, 0, 0, 255)]], use_nearest_filter=True)
    mesh_factories = (
        lambda: create_quad(double_sided=True),
        lambda: create_unlit_quad(GREEN),
        lambda: create_blended_quad(RED, 0.3, double_sided=True),
        lambda: create_blended_quad(GREEN, 0.7, double_sided=True),
        lambda: create_unlit_quad(colour_texture=cutout_texture, alpha_mode="MASK", double_sided=True),
    )
    shared_meshes = [factory() for factory in mesh_factories]
    objects = [
        create_object(
            shared_meshes[index % 5] if index < 15 else mesh_factories[index % 5](),
            rng.uniform(-4, 4, 3),
            *rng.uniform(-180, 180, 2),
            scale=rng.uniform(0.2, 2, 3) * rng.choice([-1, 1], 3),
            transform_index=FIRST_SPIN_TRANSFORM if index % 4 == 0 else STATIC_TRANSFORM,
        )
        for index in range(90)
    ]
    return create_scene(*objects, spins=(Spin(create_look_pose((1, 0, 0), 0, 30), 50),))


def create_camera_without_culling(scene, monkeypatch):
    read_source = program._read_source
    assert "command.instance_count = 0u" in read_source("cull.comp")
    with monkeypatch.context() as patch:
        patch.setattr(
            program, "_read_source", lambda name: read_source(name).replace("command.instance_count = 0u", "")
        )
        return Camera(scene)


def count_drawn_triangles(draw):
    query = create_gl_name(GL.glCreateQueries, GL.GL_PRIMITIVES_GENERATED)
    GL.glBeginQuery(GL.GL_PRIMITIVES_GENERATED, query)
    draw()
    GL.glEndQuery(GL.GL_PRIMITIVES_GENERATED)
    return int(GL.glGetQueryObjectuiv(query, GL.GL_QUERY_RESULT))


def test_culling_changes_no_pixel_of_any_view(monkeypatch):
    rng = np.random.default_rng(0)
    scene = create_random_scene(rng)
    with Camera(scene) as camera, create_camera_without_culling(scene, monkeypatch) as reference_camera:
        for _ in range(30):
            head = create_look_pose(rng.uniform(-3, 3, 3), *rng.uniform(-180, 180, 2))
            eyes = HEADSETS[rng.choice(sorted(HEADSETS))].compute_eyes(head)
            grips = tuple(head @ create_look_pose(rng.uniform(-0.4, 0.4, 3), *rng.uniform(0, 360, 2)) for _ in "LR")
            arguments = eyes, grips, rng.uniform(0, 10)
            for culled, expected in zip(
                camera.render_views(*arguments), reference_camera.render_views(*arguments), strict=True
            ):
                assert np.array_equal(culled.colour, expected.colour)
                assert np.array_equal(culled.depth_id, expected.depth_id)


def test_a_view_drawn_in_two_bands_equals_one_drawn_at_once():
    rng = np.random.default_rng(1)
    scene = create_random_scene(rng)
    with Camera(scene) as camera, MultisampleTarget(SIZE) as samples:
        image = GBuffer.allocate(camera, SIZE)
        for _ in range(10):
            eye = Eye(create_look_pose(rng.uniform(-3, 3, 3), *rng.uniform(-180, 180, 2)), FORWARD_EYE.fov)
            snapshot = SceneSnapshot(0.0, (eye,), scene.compute_group_transforms(0.0, (None, None)))
            camera.eye_pass.source.draw_view(snapshot, HistoryKey(0), range(27), samples, image)
            expected = camera.render_view(eye)  # the eyes are drawn between the bands
            camera.eye_pass.source.draw_view(snapshot, HistoryKey(0), range(27, SIZE.height), samples, image)
            # Mesa 22's scissor test passes half the samples of the row below it, which is then blended twice.
            differing_rows = np.flatnonzero((image.read_colour() != expected.colour).any((1, 2))[::-1])
            assert set(differing_rows) <= {26}
            assert np.array_equal(image.depth_id.read_pixels(), expected.depth_id)


def test_only_objects_in_the_frustum_are_drawn():
    ring = [
        create_object(create_unlit_quad(width=0.1), create_look_pose((0, 0, 0), yaw)[:3, 2] * -3, yaw)
        for yaw in range(5, 360, 20)
    ]
    with Camera(create_scene(*ring)) as camera:
        visible_count = len(np.unique(camera.render_view().object_ids)) - 1
        assert visible_count in (4, 5)
        assert (
            2 * visible_count <= count_drawn_triangles(camera.render_view) - 1 <= 2 * (visible_count + 1)
        )  # the sky is one triangle
