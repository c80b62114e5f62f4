"""The unstyled overlays drawn after compositing: the gallery, palm display, menu, pointer and help panel."""

from collections.abc import Collection, Sequence

from viewer.core.frame import Action, Frame, SceneSnapshot, State, TrainingProgress
from viewer.core.resource_scope import ResourceScope
from viewer.inference.style_files import Style
from viewer.render.gbuffer import GBuffer
from viewer.ui.download_prompt import DownloadPrompt
from viewer.ui.gallery import Gallery
from viewer.ui.help import HelpPanel
from viewer.ui.menu import Menu
from viewer.ui.overlay_quads import OverlayQuad, OverlayQuadPass
from viewer.ui.palm import PalmDisplay
from viewer.ui.pointer import Pointer
from viewer.ui.text import TextRenderer
from viewer.ui.thumbnails import ThumbnailCache
from viewer.ui.toast import Toast
from viewer.ui.vignette import Vignette


class Overlays(ResourceScope):
    def __init__(self, styles: Sequence[Style]) -> None:
        text_renderer = self.own(TextRenderer())
        self.thumbnails = self.own(ThumbnailCache())
        self._quad_pass = self.own(OverlayQuadPass())
        self._palm = PalmDisplay(text_renderer, self.thumbnails)
        self.help = HelpPanel(text_renderer)
        self.toast = Toast(text_renderer)
        self.menu = Menu(text_renderer, self.thumbnails)
        self.pointer = self.own(Pointer())
        self.download_prompt = DownloadPrompt(text_renderer)
        self.vignette = self.own(Vignette())
        self._palm_panel: list[OverlayQuad] = []
        self.set_styles = self.thumbnails.set_styles
        self.set_styles(styles)

    def draw_gallery(self, images: Sequence[GBuffer], snapshot: SceneSnapshot, gallery: Gallery) -> None:
        self._quad_pass.draw_quads(images, snapshot.eyes, gallery.get_quads(snapshot))

    def draw_palm(
        self,
        images: Sequence[GBuffer],
        frame: Frame,
        state: State,
        message: str,
        progress: TrainingProgress | None = None,
    ) -> None:
        """Draws the thumbnail on the palm and lays out its status panel. `message` is why nothing is stylized."""
        quads = self._palm.get_quads(frame, state, message, progress)
        self._quad_pass.draw_quads(images, frame.eyes, quads[:1])
        self._palm_panel = quads[1:2]

    def draw_panels(
        self,
        images: Sequence[GBuffer],
        frame: Frame,
        state: State,
        actions: Collection[Action],
        tool_quads: Sequence[OverlayQuad] = (),
        is_busy: bool = False,
    ) -> None:
        """Call this after `draw_palm`. `is_busy` (the menu or a tool is in use) hides the help and status panels."""
        quads = self.help.get_quads(frame, state, "help" in actions, is_busy or self.download_prompt.is_open)
        if not is_busy:
            quads += self._palm_panel
        quads += [*tool_quads, *self.toast.get_quads(frame), *self.download_prompt.get_quads(frame)]
        self._quad_pass.draw_quads(images, frame.eyes, quads)
