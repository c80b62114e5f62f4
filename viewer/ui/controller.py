"""Turns input from buttons, the menu, the gallery and the tour into state changes, and draws the HUD."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from viewer.brush.tool import BrushHit
from viewer.core.frame import Frame, State, StyleTransition
from viewer.core.geometry import compute_heading_deg
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.inference.style_files import Style
from viewer.render.gbuffer import GBuffer
from viewer.scene.selection import Selection
from viewer.ui import actions as controls
from viewer.ui.gallery import GalleryHit
from viewer.ui.locomotion import Locomotion
from viewer.ui.menu_layout import MenuStatus
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.overlays import Overlays

_DISABLED_MESSAGES = {
    "controllers": "The paint is off. Squeeze your right hand's grip to bring it back.",
    "keys": "",
    None: "",
}
_LOCOMOTION_MESSAGES = {"smooth": "", "teleport": "Push the left stick to aim. Let go to jump."}
_STYLE_ACTIONS = frozenset(("next", "previous", "toggle", "target", "brush"))  # each restarts the tour's interval
_STABILISER_OFF_MESSAGE = f"The stabiliser is off for {controls.STABILISER_OFF_S:.0f} seconds. X brings it back."


class UiController(ResourceScope):
    """`read_input` turns a frame's input into commands, and `apply_actions` applies them to `state`."""

    def __init__(self, settings: Settings, styles: Sequence[Style]) -> None:
        self.overlays = self.own(Overlays(styles))
        self._input_mapper = controls.InputMapper(settings.stabilise)
        self._initial_state = self.state = State(
            enabled=not settings.start_disabled,
            stabilised=settings.stabilise,
            target=settings.target,
            strength=settings.strength,
            motif_strength=settings.motifs,
            locomotion_mode=settings.locomotion_mode,
            vignette=settings.vignette,
        )
        self._locomotion = Locomotion()
        self._tour_interval_s = settings.tour_s
        self._idle_since_s = 0.0

    def set_styles(self, styles: Sequence[Style], style_index: int, enable_style: bool, is_new_scene: bool) -> None:
        self.overlays.set_styles(styles)
        world_from_tracking = (self._initial_state if is_new_scene else self.state).world_from_tracking
        enabled = self.state.enabled or enable_style
        self.state = replace(
            self.state,
            style_index=style_index,
            enabled=enabled,
            transition=None,
            world_from_tracking=world_from_tracking,
        )

    def read_input(self, frame: Frame) -> controls.FrameCommands:
        menu = self.overlays.menu
        ray = controls.get_pointer_ray(frame)
        is_prompting = self.overlays.download_prompt.accepts_buttons(frame.time_s)
        commands = self._input_mapper.read_commands(
            frame, self.state.target == "brush", menu.update_pointer(frame, ray), is_prompting
        )
        commands = menu.handle_input(frame, commands, self.state)
        commands = commands._replace(ray=ray, scene_index=commands.state_changes.pop("scene", None))
        if edit := commands.state_changes.pop("placement", None):
            heading_deg = compute_heading_deg(self.state.world_from_tracking @ frame.head)
            commands = commands._replace(placement_edit=edit._replace(heading_deg=heading_deg))
        if not (self._tour_interval_s and frame.headset_removed):
            return commands
        self.state = self._initial_state
        menu.is_open = False
        self._idle_since_s = frame.time_s
        self._locomotion = Locomotion()
        self.overlays.help.reset_for_new_user()
        return commands._replace(has_view_jumped=True, scene_index=0, resets_session=True)

    def apply_actions(
        self, frame: Frame, commands: controls.FrameCommands, is_style_usable: Sequence[bool], selection: Selection
    ) -> controls.FrameCommands:
        """Updates `state`. Returns `commands`, with `has_view_jumped` set if the user has teleported."""
        previous_state = self.state
        toast = self.overlays.toast
        effective_commands = (
            self._advance_tour(frame, commands, self._tour_interval_s) if self._tour_interval_s else commands
        )
        requested_state = controls.apply_commands(previous_state, effective_commands, frame, is_style_usable)
        state, has_teleported = self._locomotion.resolve_movement(
            previous_state, requested_state, frame, effective_commands, selection
        )
        self.state = state
        if state.locomotion_mode != previous_state.locomotion_mode:
            toast.show_message(_LOCOMOTION_MESSAGES[state.locomotion_mode], frame)
        if state.enabled:
            toast.hide_message(_DISABLED_MESSAGES[frame.capabilities.help_page])
        elif previous_state.enabled or state.style_index != previous_state.style_index:
            toast.show_message(_DISABLED_MESSAGES[frame.capabilities.help_page], frame)
        if state.stabilised:
            toast.hide_message(_STABILISER_OFF_MESSAGE)
        elif previous_state.stabilised and state.stabiliser_resume_s <= frame.time_s + controls.STABILISER_OFF_S:
            toast.show_message(_STABILISER_OFF_MESSAGE, frame)
        return commands._replace(has_view_jumped=effective_commands.has_view_jumped or has_teleported)

    def _advance_tour(
        self, frame: Frame, commands: controls.FrameCommands, interval_s: float
    ) -> controls.FrameCommands:
        """Returns `commands`, extended to display the next style after `interval_s` without input."""
        state = self.state
        has_style_input = (
            _STYLE_ACTIONS.intersection(commands.actions)
            or commands.stick_adjustment
            or frame.keyboard_mouse.strength_change
        )
        if has_style_input or self.overlays.menu.is_open or state.target == "brush" or state.transition:
            self._idle_since_s = frame.time_s
        if frame.time_s - self._idle_since_s < interval_s:
            return commands
        self._idle_since_s = frame.time_s
        visible_state = {"enabled": True, "strength": max(state.strength, self._initial_state.strength)}
        state_changes: dict[str, Any] = commands.state_changes | visible_state
        if state.target != "all":
            state_changes["target"] = "all" if self._initial_state.target == "brush" else self._initial_state.target
        return commands._replace(actions=[*commands.actions, "next"], state_changes=state_changes)

    def select_gallery_style(self, hit: GalleryHit, time_s: float) -> None:
        """Selects the style of `hit`. Unless the brush is active, starts a transition from `hit.point`."""
        state = self.state
        self.state = replace(state, style_index=hit.style_index, enabled=True)
        previous_style = state.style_index if state.enabled and state.target == "all" else None
        if state.target != "brush" and previous_style != hit.style_index:
            transition = StyleTransition(hit.point, time_s, previous_style)
            self.state = replace(self.state, target="all", transition=transition)

    def draw_hud(
        self,
        images: Sequence[GBuffer],
        frame: Frame,
        commands: controls.FrameCommands,
        menu_status: MenuStatus,
        brush_hit: BrushHit | None,
    ) -> None:
        """Draws the overlays that exports omit: the vignette, the menu, the pointer and all text."""
        tool_quads = self.overlays.menu.get_quads(frame, self.state, menu_status) + self._get_pointer_quads(
            frame, commands, brush_hit
        )
        if arc := self._locomotion.arc:
            points = np.insert(arc.points, 3, 1, axis=1) @ np.linalg.inv(self.state.world_from_tracking)[:3].T
            tool_quads += self.overlays.pointer.get_arc_quads(frame, points, arc.is_valid)
        self.overlays.vignette.draw_vignette(images, frame, self._locomotion.vignette_amount)
        is_busy = self.overlays.menu.is_open or bool(commands.tool or arc)
        self.overlays.draw_panels(images, frame, self.state, commands.actions, tool_quads, is_busy)

    def _get_pointer_quads(
        self, frame: Frame, commands: controls.FrameCommands, brush_hit: BrushHit | None
    ) -> list[OverlayQuad]:
        menu = self.overlays.menu
        pointer = self.overlays.pointer
        if commands.ray and menu.is_open and (menu.distance_m is not None or not brush_hit):
            return pointer.get_menu_quads(frame, commands.ray, menu.distance_m)
        if not (commands.ray and brush_hit):
            return []
        style_texture = self.overlays.thumbnails.get_thumbnail(self.state.style_index).texture
        return pointer.get_brush_quads(
            frame, commands.ray, *brush_hit, None if commands.tool == "erase" else style_texture
        )
