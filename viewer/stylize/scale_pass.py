"""The scale pass: converts a source image to a net's input tensor, and adds the shape cues and the grain."""

import math
from dataclasses import dataclass

import numpy as np
from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Fov, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program
from viewer.inference.tensor_layout import RECURRENT_CHANNEL_COUNT, RGB_CHANNEL_COUNT, TensorFormat, get_pixel_pair_grid
from viewer.render.gbuffer import GBuffer
from viewer.render.view_source import Motion
from viewer.stylize.lens_warp import compute_source_focal_px, get_lens_uniforms

GRAIN_CELL_PX = 5
# The net's resolution determines the stroke size, so it is angular, which looks the same on every headset.
NET_PIXELS_PER_DEGREE = 10.65  # on the axis: 65% of a Quest 3's
_NOISE_SIDE = 64
_LOCAL_MEAN_CELL_PX = 4


def compute_default_style_scale(fov: Fov, eye_size: Size) -> float:
    return min(1.0, NET_PIXELS_PER_DEGREE / math.radians(fov.compute_focal_px(eye_size)))


@dataclass(frozen=True)
class ScalePassOptions:
    """The strengths of the effects that are added to a net's input."""

    grain: float = 0.0
    shape_cues: float = 0.0
    has_effects: bool = True  # False selects a shader variant without them, which is built at its first use


def allocate_local_mean_texture(size: Size) -> Texture:
    """Returns the intermediate texture of the shape cues, for a net resolution of `size`."""
    return Texture(size.scale_by(1 / _LOCAL_MEAN_CELL_PX), GL.GL_RG32F)


class ScalePass(ResourceScope):
    def __init__(self) -> None:
        self._programs = {
            (channel_count, True): self.own(Program("scale.comp", CHANNELS=channel_count, HAS_EFFECTS=True))
            for channel_count in (RGB_CHANNEL_COUNT, RECURRENT_CHANNEL_COUNT)
        }
        self._downsample = self.own(Program("downsample_source.comp"))
        side = _NOISE_SIDE
        self._noise = self.own(Texture(Size(side, side), GL.GL_R16F, layers=side, target=GL.GL_TEXTURE_3D))
        self._noise.set_wrap_mode(GL.GL_REPEAT)
        # RandomState's stream is frozen, so shipped styles get the same grain with every numpy version.
        for layer, values in enumerate(np.random.RandomState(0).uniform(-1, 1, (side, side, side, 1)) * 3**0.5):
            self._noise.write_pixels(values, layer)

    def write_tensor(
        self,
        image: GBuffer,
        snapshot: SceneSnapshot,
        motion: Motion,
        options: ScalePassOptions,
        tensor: Buffer,
        tensor_format: TensorFormat,
        local_mean: Texture,
        history: Texture | None = None,
    ) -> None:
        """Fills `tensor`. `image` and `history` have the net's resolution, and show the single eye of `snapshot`."""
        (eye,) = snapshot.eyes
        source_reads: Resources = {"colour": image.colour, "depth_id": image.depth_id}
        if options.shape_cues:
            self._downsample.dispatch(local_mean.size, reads=source_reads, writes={"local_mean": local_mean})
        variant = tensor_format.layout.channels, options.has_effects
        if variant not in self._programs:
            self._programs[variant] = self.own(Program("scale.comp", CHANNELS=variant[0], HAS_EFFECTS=False))
        self._programs[variant].dispatch(
            get_pixel_pair_grid(tensor_format.size),
            reads={
                **source_reads,
                "noise": self._noise,
                "local_mean": local_mean,
                "reprojected_history": history or image.colour,
                **motion.skinning_reads,
            },
            writes={"Tensor": tensor},
            **tensor_format.uniforms,
            shape_cues=options.shape_cues,
            has_history=history is not None,
            grain=options.grain,
            grain_cell_radians=GRAIN_CELL_PX / compute_source_focal_px(snapshot, image.colour.size),
            **get_lens_uniforms(snapshot),
            pose_slot=motion.current_slot,
            world_from_eye=eye.pose,
            rest_from_image=snapshot.rest_from_world @ eye.get_space_from_image(),
        )
