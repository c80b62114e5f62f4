"""Builders of small test scenes, and a camera that renders them."""

from typing import NamedTuple

import numpy as np

from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.render.eye_pass import EyePass
from viewer.render.gbuffer import GBuffer
from viewer.scene.data import BUILT_IN_OBJECTS, Material, Mesh, Scene, SceneObject, TextureData

FIRST_OBJECT_ID = len(BUILT_IN_OBJECTS)
SIZE = Size(64, 64)
CENTRE_PIXEL = (32, 32)
SQUARE_FOV = Fov(-1, 1, -1, 1)
FORWARD_EYE = Eye(np.eye(4), SQUARE_FOV)
RED = (1, 0, 0, 1)
GREEN = (0, 1, 0, 1)
BLUE = (0, 0, 1, 1)
BLACK = (0, 0, 0, 1)
WHITE = (1, 1, 1, 1)


def create_quad(width=1.0, height=None, uv=(0, 1), vertex_colours=WHITE, **material):
    """The quad faces +Z."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    return Mesh(
        np.float32(np.pad((corners - 0.5) * (width, height or width), ((0, 0), (0, 1)))),
        np.float32([(0, 0, 1)] * 4),
        np.float32(np.tile(np.take(uv, corners), 2)),
        np.float32(np.broadcast_to(vertex_colours, (4, 4))),
        np.uint32([(0, 1, 2), (0, 2, 3)]),
        Material(**material),
    )


def create_unlit_quad(colour=WHITE, width=1.0, **options):
    return create_quad(width, colour=colour, unlit=True, **options)


def create_blended_quad(colour, alpha, width=1.0, **options):
    return create_unlit_quad((*colour[:3], alpha), width, alpha_mode="BLEND", **options)


def create_texture(rows, **options):
    return TextureData(np.uint8(rows), **options)


def create_object(mesh, position=(0, 0, -1), yaw=0, pitch=0, scale=(1, 1, 1), name="object", **fields):
    return SceneObject(name, create_look_pose(position, yaw, pitch) @ np.diag([*scale, 1]), (mesh,), **fields)


def create_scene(*objects, **fields):
    return Scene("stage", (*BUILT_IN_OBJECTS, *objects), **fields)


def encode_srgb(linear):
    """Returns levels in 0..255."""
    linear = np.asarray(linear, float)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


class RenderedView(NamedTuple):
    colour: np.ndarray
    style_coverage: np.ndarray
    depth: np.ndarray
    object_ids: np.ndarray
    depth_id: np.ndarray

    def compute_world_points(self, eye):
        height, width = self.depth.shape
        u, v = np.meshgrid((np.arange(width) + 0.5) / width, 1 - (np.arange(height) + 0.5) / height)
        points = np.dstack([u, v, np.ones_like(u), np.maximum(1 / self.depth, 1e-9)]) @ eye.get_space_from_image().T
        return points[..., :3] / points[..., 3:]


class Camera(ResourceScope):
    def __init__(self, scene, size=SIZE):
        self.scene = scene
        self.size = size
        self.eye_pass = self.own(EyePass(scene, size))

    def render_views(self, eyes, grips=(None, None), time_s=0.0, **options):
        images = [GBuffer.allocate(self, self.size) for _ in eyes]
        self.eye_pass.draw_eyes(images, self.eye_pass.source.get_snapshot(time_s, eyes, grips), **options)
        return [
            RenderedView(
                image.read_colour().astype(int),
                image.colour.read_pixels()[..., 3],
                *image.read_depth_and_object_ids(self.scene),
                image.depth_id.read_pixels(),
            )
            for image in images
        ]

    def render_view(self, eye=FORWARD_EYE, **options):
        return self.render_views([eye], **options)[0]


def render_scene(scene, eye=FORWARD_EYE, size=SIZE, **options):
    with Camera(scene, size) as camera:
        return camera.render_view(eye, **options)
