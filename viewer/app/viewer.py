"""One frame, as a list of steps that is the same on every display."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import get_args

from OpenGL import GL

from viewer.app.assets import LoadedAssets
from viewer.app.scene_loader import SceneLoader
from viewer.app.tools import Tools
from viewer.app.world import World
from viewer.brush.canvas_space import get_scale
from viewer.core.frame import RIGHT, DisplayCapabilities, ExportKind, Frame, State
from viewer.core.gc_controller import GcController
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.display.protocol import Display
from viewer.gl.context import describe_gl
from viewer.gl.objects import Texture
from viewer.gl.timers import GpuTimer, StageTimes, Timer
from viewer.inference.backends.base import Backend
from viewer.inference.backends.registry import BACKENDS
from viewer.inference.style_files import Style
from viewer.live_training.supervisor import TrainingSupervisor
from viewer.recording.media_exporter import MediaExporter
from viewer.scene.files import get_scene_title
from viewer.stylize.compositor import CompositeInputs
from viewer.stylize.pacing import create_pacing
from viewer.stylize.panorama import PanoramaRenderer, ProgressSteps
from viewer.stylize.pipeline import StylePipeline
from viewer.ui.actions import FrameCommands
from viewer.ui.controller import UiController
from viewer.ui.menu_layout import MenuStatus

log = logging.getLogger(__name__)

# Haptic feedback: amplitude, and duration in seconds.
BUTTON_HAPTICS = (0.4, 0.02)
TOUCH_HAPTICS = (0.8, 0.08)
BRUSH_HAPTICS = (0.18, 0.015)


@dataclass
class FrameContext:
    """What the steps of one frame pass to each other."""

    frame: Frame
    display: Display
    commands: FrameCommands = field(init=False)
    composite: CompositeInputs | None = None
    menu_status: MenuStatus = field(init=False)


FrameStep = Callable[["Viewer", FrameContext], None]


class Viewer(ResourceScope):
    """Needs a current GL context. After `draw_frame`, `images`, `snapshot` and `state` describe the frame."""

    def __init__(
        self,
        settings: Settings,
        assets: LoadedAssets,
        timer: Timer | None = None,
        backends: Mapping[str, type[Backend]] = BACKENDS,
    ) -> None:
        log.info("Drawing on %s", describe_gl())
        self._settings = settings
        self.assets = assets
        self._scene_titles = _get_scene_titles(assets)
        self.stage_times: list[StageTimes] = []  # of the frames that the GPU has finished since the previous frame
        self.timer: Timer = timer or GpuTimer()
        self.own(self.timer)
        self.pipeline = self.own(StylePipeline(settings, self.timer, backends))
        self.world = self.own(World(assets, self.timer))
        self.ui = self.own(UiController(settings, assets.styles))
        self._tools = Tools(self.world, self.ui, self.pipeline, assets)
        self._panorama = self.own(PanoramaRenderer(self.pipeline))
        self._exporter = self.own(MediaExporter(settings.export_directory))
        self._loader = self.own(SceneLoader(settings, assets, self.world))
        # Passing an image to --style is consent to download torch. For any other image, the user is prompted first.
        may_download = any(style.is_training and style.is_in_cycle for style in assets.styles)
        self._training = self.own(TrainingSupervisor(settings.style_steps, is_realtime=True, may_download=may_download))
        self._gc_controller = self.own(GcController())
        self._display_key: tuple[DisplayCapabilities, Size] | None = None
        self._loading_message = ""

    @property
    def state(self) -> State:
        return self.ui.state

    @property
    def style(self) -> Style:
        return self.assets.styles[self.state.style_index]

    def draw_frame(self, frame: Frame, display: Display) -> None:
        self._run_steps(self._UPDATE_STEPS + self._DRAW_STEPS, FrameContext(frame, display))

    def advance_frame(self, frame: Frame, display: Display) -> None:
        """Runs only the steps that later frames depend on, and draws no eye."""
        self._run_steps(self._UPDATE_STEPS, FrameContext(frame, display))

    def _run_steps(self, steps: Sequence[FrameStep], context: FrameContext) -> None:
        for step in steps:
            GL.glPushDebugGroup(GL.GL_DEBUG_SOURCE_APPLICATION, 0, -1, step.__name__.encode())
            try:
                step(self, context)
            finally:
                GL.glPopDebugGroup()

    def _read_input(self, context: FrameContext) -> None:
        context.commands = self.ui.read_input(context.frame)

    def _adapt_to_display(self, context: FrameContext) -> None:
        frame = context.frame
        if self._display_key == (frame.capabilities, frame.eye_size):
            return
        self._pacing = create_pacing(frame.capabilities, self._settings)
        self._exporter.cancel_panorama()
        self._loader.cancel_upload()
        self.ui.overlays.thumbnails.is_blocking = self._pacing.is_blocking
        self.world.resize(frame.eye_size, self._pacing)
        self.pipeline.resize(frame, self.assets.styles, self._pacing)
        self._display_key = frame.capabilities, frame.eye_size

    def _load_assets(self, context: FrameContext) -> None:
        frame = context.frame
        if "reload" in context.commands.actions:
            self._training.clear_declined_download()
            self._loader.request_reload()
        if frame.keyboard_mouse.dropped_paths:
            self._loader.request_reload(frame.keyboard_mouse.dropped_paths)
        if context.commands.scene_index is not None:
            self._loader.request_scene(context.commands.scene_index)
        if context.commands.placement_edit:
            self._loader.request_placement_edit(context.commands.placement_edit)
        result = self._loader.advance_loading(
            self.assets, self.pipeline.session_cache.failed_paths, self._pacing.is_blocking
        )
        if result.assets:
            self._apply_assets(result.assets)
        self._show_loading_status(frame, result.has_failed)

    def _update_training(self, context: FrameContext) -> None:
        """Queues the displayed style first, then the others in cycle order. A blocking run trains at start-up."""
        if self._pacing.is_blocking:
            return
        if styles := self._training.poll_updates(self.assets.styles):
            self.assets = replace(self.assets, styles=styles)
            self.pipeline.update_weights(styles)
        styles = self.assets.styles
        self._training.set_queue([*styles[self.state.style_index :], *styles[: self.state.style_index]])
        gpu_share = self._pacing.grant_training_share(self._training.is_using_gpu)
        is_warmed_up = self.pipeline.session_cache.is_warmed_up  # training would distort the timings of autotuning
        self._training.gpu_share = gpu_share if is_warmed_up else 0.0
        self._update_download_prompt(context.frame, context.commands)

    def _poll_sessions(self, context: FrameContext) -> None:
        self.pipeline.motif_cache.set_scene_probe(self.world.scene_probe)
        is_first_frame = self.state.time_s is None
        if self._pacing.is_blocking or not is_first_frame:  # in real time, the scene appears before any backend starts
            self.pipeline.poll_sessions()

    def _apply_actions(self, context: FrameContext) -> None:
        self.timer.begin_frame()
        is_selectable = [
            style.is_in_cycle and style.path not in self.pipeline.session_cache.failed_paths
            for style in self.assets.styles
        ]
        if not any(is_selectable):
            is_selectable = [True] * len(is_selectable)
        context.commands = self.ui.apply_actions(context.frame, context.commands, is_selectable, self.assets.selection)
        self.snapshot = self.world.get_snapshot(context.frame, self.state, paused=self._exporter.is_rendering_panorama)
        for hand in context.commands.haptic_hands:
            context.display.apply_haptic_feedback(hand, *BUTTON_HAPTICS)

    def _apply_tools(self, context: FrameContext) -> None:
        for hand in self._tools.apply_touch(context.frame, self.snapshot, context.commands):
            context.display.apply_haptic_feedback(hand, *TOUCH_HAPTICS)
        if not self._loader.is_uploading and self._tools.apply_brush(context.frame, self.snapshot, context.commands):
            context.display.apply_haptic_feedback(RIGHT, *BRUSH_HAPTICS)

    def _stylize_views(self, context: FrameContext) -> None:
        world = self.world
        context.composite = self.pipeline.run_frame(
            world.source, self.snapshot, self.state, world.style_assignment, context.commands.has_view_jumped
        )

    def _draw_eyes(self, context: FrameContext) -> None:
        self.images = self.world.draw_eyes(context.frame, self.snapshot, self.state.target, context.composite)
        self.ui.overlays.draw_gallery(self.images, self.snapshot, self._tools.gallery)

    def _apply_click(self, context: FrameContext) -> None:
        if context.frame.keyboard_mouse.click and not context.commands.is_menu_click:
            self._tools.apply_click(self.snapshot, context.frame.keyboard_mouse.click)

    def _draw_palm(self, context: FrameContext) -> None:
        progress = None if self._pacing.is_blocking else self._training.get_progress(self.style)
        self.ui.overlays.draw_palm(self.images, context.frame, self.state, self.pipeline.unstyled_reason, progress)

    def _export_media(self, context: FrameContext) -> None:
        """Runs before the HUD is drawn, so that exported images and clips exclude it."""
        frame = context.frame
        scene_scale = None if self.assets.scene.equirect else get_scale(self.assets.scene)
        context.menu_status = MenuStatus(
            self._scene_titles, self.assets.scene_index, self._exporter.is_recording_clip, scene_scale
        )
        if context.commands.resets_session:
            self._exporter.is_recording_clip = False
        for kind in get_args(ExportKind):
            if kind in context.commands.actions:
                self._exporter.request_export(kind, context.commands.is_menu_click, self._stylize_panorama)
        self.ui.overlays.toast.show_message(self._exporter.process_frame(self.images, frame), frame)

    def _draw_hud(self, context: FrameContext) -> None:
        self.ui.draw_hud(self.images, context.frame, context.commands, context.menu_status, self.world.brush.hit)
        self.timer.end_stage("palm")

    def _present_images(self, context: FrameContext) -> None:
        context.display.present_frame(self.images, on_drawn=lambda: self.timer.end_stage("present"))

    def _finish_frame(self, context: FrameContext) -> None:
        self.stage_times = self.timer.poll_stage_times()
        self.pipeline.update_quality_level(
            context.frame, self.stage_times, is_exporting=self._exporter.is_rendering_panorama
        )
        self._gc_controller.collect_garbage()

    _UPDATE_STEPS: tuple[FrameStep, ...] = (
        _read_input,
        _adapt_to_display,
        _load_assets,
        _update_training,
        _poll_sessions,
        _apply_actions,
        _apply_tools,
        _stylize_views,
    )
    _DRAW_STEPS: tuple[FrameStep, ...] = (
        _draw_eyes,
        _apply_click,
        _draw_palm,
        _export_media,
        _draw_hud,
        _present_images,
        _finish_frame,
    )

    def _apply_assets(self, assets: LoadedAssets) -> None:
        self._exporter.cancel_panorama()
        has_new_scene = assets.scene is not self.assets.scene
        has_new_placement = assets.scene.correction != self.assets.scene.correction  # its start may have moved
        is_another_scene = has_new_scene and (assets.scene_index != self.assets.scene_index or has_new_placement)
        if has_new_scene:
            self.pipeline.clear_history()
        paths = [style.path for style in assets.styles]
        selected_path = assets.added_style_path or self.style.path
        selected_index = paths.index(selected_path) if selected_path in paths else 0
        self.assets = assets
        self._scene_titles = _get_scene_titles(assets)
        self._tools.set_assets(assets)
        self.ui.set_styles(assets.styles, selected_index, bool(assets.added_style_path), is_another_scene)
        if assets.added_style_path and self.style.is_training:
            self._training.clear_declined_download()
        self._training.retry_failed()
        self.pipeline.reload_styles(assets.styles, self.state.style_index)
        log.info("Reloaded.")

    def _show_loading_status(self, frame: Frame, has_failed: bool) -> None:
        toast = self.ui.overlays.toast
        toast.hide_message(self._loading_message)
        progress = self._loader.get_progress(self.assets)
        self._loading_message = f"Opening {progress[0]}… {progress[1]:.0%}" if progress else ""
        toast.show_message(
            "That scene cannot be opened. The console says why." if has_failed else self._loading_message, frame
        )

    def _update_download_prompt(self, frame: Frame, commands: FrameCommands) -> None:
        prompt = self.ui.overlays.download_prompt
        toast = self.ui.overlays.toast
        if prompt.is_open and "decline" in commands.actions:
            self._training.answer_download_request(is_accepted=False)
            toast.show_message("Nothing was downloaded. The style keeps the picture's colours. F5 asks again.", frame)
        elif prompt.is_open and "accept" in commands.actions:
            self._training.answer_download_request(is_accepted=True)
            toast.show_message("Downloading torch. The panel beside your palm shows the progress.", frame)
        prompt.set_download_size(self._training.get_requested_download_size(), frame.time_s)

    def _stylize_panorama(self, panorama: Texture) -> ProgressSteps:
        draw_gallery = partial(self.ui.overlays.draw_gallery, gallery=self._tools.gallery)
        return self._panorama.render_panorama(
            panorama, self.world.eye_pass, self.snapshot, self.state, self.world.style_assignment, draw_gallery
        )


def _get_scene_titles(assets: LoadedAssets) -> list[str]:
    return [get_scene_title(Path(name)) for name in assets.scene_names] or [assets.scene.name]
