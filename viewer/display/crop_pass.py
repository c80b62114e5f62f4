"""The pass that resamples a crop of one eye image."""

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.spectator_camera import Crop
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.gbuffer import GBuffer

MAX_CROP_SIZE = Size(1920, 1080)


class CropPass(ResourceScope):
    def __init__(self) -> None:
        self._program = self.own(Program("crop.comp"))

    def draw_crop(self, image: GBuffer, crop: Crop, target: Texture, size: Size) -> None:
        """Writes the crop to the first `size` pixels of `target`, top row first."""
        taps_per_axis = min(max(round(crop.size.width / size.width), 1), 3)
        self._program.dispatch(
            size,
            reads={"eye": image.colour},
            writes={"target": target},
            eye_from_crop=crop.eye_from_crop,
            taps_per_axis=taps_per_axis,
            crop_size=size,
        )
