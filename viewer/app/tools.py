"""Applies the hands, the mouse and the brush to the world: touching objects, selecting gallery styles, and painting."""

from viewer.app.assets import LoadedAssets
from viewer.app.world import World
from viewer.brush.strokes import ERASER
from viewer.core.frame import EyeUv, Frame, SceneSnapshot
from viewer.inference.style_files import get_unique_names
from viewer.stylize.pipeline import StylePipeline
from viewer.ui.actions import FrameCommands
from viewer.ui.controller import UiController
from viewer.ui.gallery import Gallery, GalleryHit


class Tools:
    def __init__(self, world: World, ui: UiController, pipeline: StylePipeline, assets: LoadedAssets) -> None:
        self._world = world
        self._ui = ui
        self._pipeline = pipeline
        self._assets = assets
        self.gallery = Gallery(assets.scene, ui.overlays.thumbnails)

    def set_assets(self, assets: LoadedAssets) -> None:
        if assets.scene is not self._assets.scene:
            self.gallery = Gallery(assets.scene, self._ui.overlays.thumbnails)
        self._assets = assets

    def apply_touch(self, frame: Frame, snapshot: SceneSnapshot, commands: FrameCommands) -> list[int]:
        """Returns the hands that have touched a new object or a gallery image."""
        target = self._ui.state.target
        if commands.resets_session or ("clear" in commands.actions and target != "brush"):
            self._assets.selection.clear_touched()
        hands = self._world.update_touches(snapshot) if target == "touched" else []
        if not frame.capabilities.is_desktop and (hit := self.gallery.poll_touch(snapshot)):
            self._select_gallery_style(hit, snapshot)
            hands.append(hit.hand)
        return hands

    def apply_click(self, snapshot: SceneSnapshot, position: EyeUv) -> None:
        """Touches the object that the eye images of `snapshot` show at `position`."""
        picked = self._world.pick_object(snapshot, position)
        if not picked:
            return
        object_id, point = picked
        if object_id == self.gallery.object_id:
            self._select_gallery_style(self.gallery.hit_test(point[None]), snapshot)
        elif self._ui.state.target == "touched":
            self._assets.selection.touch_object(object_id, point, snapshot.time_s, snapshot.group_transforms)

    def apply_brush(self, frame: Frame, snapshot: SceneSnapshot, commands: FrameCommands) -> bool:
        """Paints, erases, undoes or clears, and saves the canvas. Returns whether a dab was added."""
        world = self._world
        state = self._ui.state
        is_brush_active = state.target == "brush"
        has_added_dab = False
        if is_brush_active and commands.ray and not {"undo", "clear"}.intersection(commands.actions):
            style_name = None
            if commands.tool:
                style_name = (
                    ERASER if commands.tool == "erase" else get_unique_names(self._assets.styles)[state.style_index]
                )
            ray = commands.ray.transform_by(state.world_from_tracking)
            has_added_dab = world.apply_brush(snapshot, ray, style_name, state.brush_radius_deg)
        else:
            world.deactivate_brush()
        toast = self._ui.overlays.toast
        if is_brush_active and "undo" in commands.actions and not world.strokes.undo_stroke():
            toast.show_message("There is nothing to undo.", frame)
        if is_brush_active and "clear" in commands.actions:
            world.strokes.clear_strokes()
            toast.show_message("Cleared. Undo brings it back.", frame)
        if commands.tool and world.strokes.is_full:
            toast.show_message("The canvas is full. Start StyleVR with another --canvas.", frame)
        elif commands.tool and world.strokes.file.save_error:
            toast.show_message("Your strokes cannot be saved. The console says why.", frame)
        world.save_canvases()
        return has_added_dab

    def _select_gallery_style(self, hit: GalleryHit | None, snapshot: SceneSnapshot) -> None:
        if hit and self._assets.styles[hit.style_index].path not in self._pipeline.session_cache.failed_paths:
            self._ui.select_gallery_style(hit, snapshot.time_s)
