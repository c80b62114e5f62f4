"""Uploads a scene's punctual lights and ambient occlusion volumes, and computes its auto-exposure."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.gl.bindings import Resources
from viewer.gl.objects import Texture
from viewer.gl.task_queue import GlTaskQueue
from viewer.gl.uniform_layout import UniformLayout
from viewer.scene.data import Lighting, OcclusionVolume
from viewer.scene.formats.meshes import decode_srgb
from viewer.scene.lighting import LIGHT_RADIUS_M, MAX_LIGHTS

LIGHT_LAYOUT = UniformLayout(
    "Light",
    sun_colour="vec3",
    occlusion_grids="vec4[3]",  # each volume's minimum corner and cell size, from fine to coarse
    light_positions=f"vec4[{MAX_LIGHTS}]",  # w: the range
    light_directions=f"vec4[{MAX_LIGHTS}]",  # w: the cosine of the outer cone angle
    light_colours=f"vec4[{MAX_LIGHTS}]",  # w: the cosine of the inner cone angle
)
_VOLUME_NAMES = ("occlusion_fine", "occlusion_medium", "occlusion_coarse")
_TARGET_BRIGHTNESS = 0.3  # for the 75th percentile of an interior, in linear light
_MAX_EXPOSURE = 6.0
_MAX_INDOOR_SKY_FRACTION = 0.3


class SceneLighting:
    """The defines and resources of shaders/scene_light.glsl. `gl_tasks` owns every GL object."""

    def __init__(self, lighting: Lighting, gl_tasks: GlTaskQueue) -> None:
        self.defines: dict[str, float] = {
            "LIGHT_COUNT": len(lighting.lights),
            "HAS_OCCLUSION_VOLUMES": bool(lighting.occlusion_volumes),
        }
        self.defines |= {"MAX_LIGHTS": MAX_LIGHTS, "LIGHT_RADIUS_M": LIGHT_RADIUS_M}
        block = np.zeros(1, LIGHT_LAYOUT.dtype)
        block["sun_colour"] = lighting.sun_colour
        for index, volume in enumerate(lighting.occlusion_volumes):
            block["occlusion_grids"][0, index] = *volume.min_corner, volume.cell_m
        for index, light in enumerate(lighting.lights):
            block["light_positions"][0, index] = *(light.position or (0, 0, 0)), min(light.range, 1e9)
            block["light_directions"][0, index] = *light.direction, light.cone_cosines[0]
            block["light_colours"][0, index] = *light.colour, light.cone_cosines[1]
        textures = [_upload_volume(volume, gl_tasks) for volume in lighting.occlusion_volumes]
        self.reads: Resources = {
            "Light": gl_tasks.upload_buffer(block),
            **dict(zip(_VOLUME_NAMES, textures, strict=False)),
        }


def compute_auto_exposure(views: Sequence[tuple[NDArray, NDArray]]) -> float:
    """Returns a gain of at least 1, and 1 outdoors. `views` has the colour and depth images of several directions."""
    colours, depths = (np.concatenate(arrays) for arrays in zip(*views, strict=True))
    if np.isinf(depths).mean() > _MAX_INDOOR_SKY_FRACTION:
        return 1.0
    brightness = decode_srgb(colours[np.isfinite(depths)] / 255).max(1)
    return float(np.clip(_TARGET_BRIGHTNESS / (np.percentile(brightness, 75) + 1e-6), 1, _MAX_EXPOSURE))


def _upload_volume(volume: OcclusionVolume, gl_tasks: GlTaskQueue) -> Texture:
    depth, height, width = volume.cells.shape
    texture = gl_tasks.create_resource(Texture, Size(width, height), GL.GL_R8, layers=depth, target=GL.GL_TEXTURE_3D)
    gl_tasks.run_task(texture.set_wrap_mode, GL.GL_CLAMP_TO_BORDER)
    for layer, cells in enumerate(volume.cells):
        gl_tasks.run_task(texture.write_pixels, cells[::-1], layer)
    return texture
