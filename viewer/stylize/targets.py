"""The render targets that all styles of one net resolution share, and the record of a result stored in them."""

from collections.abc import Collection
from dataclasses import dataclass

from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.inference.session import Palette
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.view_source import HistoryKey
from viewer.stylize.lens_warp import PLANAR_SCALE
from viewer.stylize.motif_pass import MotifTargets

# The side of a dilation cell, in net pixels. Depth is dilated by one cell, which covers the outlines that nets draw.
DILATION_CELL_PX = 4


class StyleTargets(ResourceScope):
    def __init__(self, size: Size, slot_count: int, lens_warp: float = 0.0) -> None:
        self.size = size
        self.slot_count = slot_count
        self.lens_warp = lens_warp
        self.samples = self.own(MultisampleTarget(size.scale_by(PLANAR_SCALE) if lens_warp else size))
        self.planar_source = GBuffer.allocate(self, self.samples.size) if lens_warp else None
        self.sources = GBuffer.allocate(self, size), GBuffer.allocate(self, size)  # the net's input, by eye
        # History arrays, one slot for each buffer. See shaders/accumulate_feedforward.comp and shaders/fade.comp.
        self.fade_source = self.own(Texture(size, GL.GL_RGBA8, layers=slot_count))
        self.fade_target = self.own(Texture(size, GL.GL_RGBA8, layers=slot_count))
        self.current_colour = self.own(Texture(size, GL.GL_RGBA8, layers=slot_count))
        self.occluder_depth = self.own(Texture(size, GL.GL_RGBA16F, layers=slot_count))
        self.local_mean = self.own(Texture(size.scale_by(1 / DILATION_CELL_PX), GL.GL_RGBA8, layers=slot_count))
        self.reprojected_history = self.own(Texture(size, GL.GL_RGBA8))
        self.local_colour_range = self.own(Texture(size, GL.GL_RGBA8, layers=slot_count))
        self.motif_targets = self.own(MotifTargets(size))
        self.dilated_depth = self.own(Texture(self.local_mean.size, GL.GL_RG16F))


class StyleTargetPool(ResourceScope):
    """One `StyleTargets` for each net resolution, with slots for the histories of `style_capacity` styles."""

    def __init__(self) -> None:
        self.style_capacity = 2  # each style takes 55 MB at a Quest 3's net resolution
        self.buffers_per_style = 2  # 4 in a scene with animated meshes
        self.lens_warp = 0.0
        self._targets_by_key: dict[tuple[Size, int, float], StyleTargets] = {}
        self.on_close(self.allocate_targets, (), ())

    def allocate_targets(self, sizes: Collection[Size], in_use: Collection[StyleTargets]) -> None:
        """Allocates targets for `sizes`, and frees all others that are not `in_use`."""
        keys = {(size, self._slot_count, self.lens_warp) for size in sizes}
        keys |= {key for key, targets in self._targets_by_key.items() if targets in in_use}
        for key in self._targets_by_key.keys() - keys:
            self._targets_by_key.pop(key).close()
        for key in keys - self._targets_by_key.keys():
            self._targets_by_key[key] = StyleTargets(*key)

    def find_free_slot(self, size: Size, live_results: Collection["StyleResult"]) -> tuple[StyleTargets, int]:
        targets = self._targets_by_key[size, self._slot_count, self.lens_warp]
        used_slots = {result.slot for result in live_results if result.targets is targets}
        return targets, min(set(range(targets.slot_count)) - used_slots)

    @property
    def _slot_count(self) -> int:
        """Includes slots for the pending buffers that replace one style's history."""
        return self.buffers_per_style * (self.style_capacity + 1)


@dataclass(frozen=True, eq=False)
class StyleResult:
    """The record of one inference run for one eye."""

    targets: StyleTargets
    slot: int  # the array layer of its history buffer
    key: HistoryKey
    snapshot: SceneSnapshot  # with the source view as its single eye
    is_stabilised: bool  # if false, the source is the eye's own view, including the hands
    palette: Palette
    used_history: bool  # the reprojected history was an input of the net
    cache_key: object  # equal for results that can continue each other

    @property
    def eye_index(self) -> int:
        return self.key.eye
