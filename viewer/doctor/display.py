"""The checks of OpenGL, the OpenXR runtime and the headset, through the same code paths as the viewer."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr import require_openxr
from viewer.doctor.findings import CheckResult
from viewer.gl.context import describe_gl, is_software_renderer
from viewer.gl.headless import create_headless_context
from viewer.gl.window import NoDisplayError, create_hidden_context

if TYPE_CHECKING:
    from viewer.display.openxr.runtime import System

_RUNTIME_START_TIMEOUT_S = 60.0  # a cold start of SteamVR
_SESSION_TIMEOUT_S = 5.0
_MIN_SESSION_FRAME_COUNT = 10


class DisplayChecker(ResourceScope):
    """Run `check_gl` first: it creates a context, if possible, that stays current until this object is closed."""

    has_window = has_gl = False
    eye_size: Size | None = None  # the headset's, once one is found

    def check_gl(self) -> Iterator[CheckResult]:
        try:
            try:
                self.own(create_hidden_context())
                self.has_window = True
            except NoDisplayError as error:
                yield CheckResult("Window", False, str(error))
                self.own(create_headless_context())
        except UserError as error:
            yield CheckResult("OpenGL", False, str(error))
            return
        self.has_gl = True
        fix_hint = ""
        if is_software_renderer():
            fix_hint = "\nThis draws on the CPU, far too slowly for a headset. Install the GPU's driver."
        yield CheckResult("OpenGL", not fix_hint, describe_gl() + fix_hint)

    def check_openxr(self) -> Iterator[CheckResult]:
        require_openxr()
        from viewer.display.openxr.runtime import HeadsetNotFound
        from viewer.display.openxr.search import HeadsetSearch

        with HeadsetSearch() as search:
            try:
                system = search.poll_system(timeout_s=_RUNTIME_START_TIMEOUT_S)
            except UserError as error:
                yield CheckResult("Headset" if isinstance(error, HeadsetNotFound) else "OpenXR", False, str(error))
                return
            if system is None:
                yield CheckResult("OpenXR", False, "The runtime does not respond.\nRestart the headset's PC software.")
                return
            yield CheckResult("OpenXR", True, f"{system.runtime.name}, with {', '.join(system.runtime.extensions)}")
            self.eye_size = system.eye_size
            if self.has_window:
                yield from _check_session(system)
            else:
                yield CheckResult(
                    "Headset", True, f"{system.name}, {system.eye_size} an eye; not tested, since there is no window"
                )


def _check_session(system: "System") -> Iterator[CheckResult]:
    """Submits a few black frames to the headset."""
    import glfw
    import xr
    from OpenGL import GL

    from viewer.display.openxr.results import get_error_name
    from viewer.display.openxr.session import HeadsetSession
    from viewer.display.screen import reclaim_context
    from viewer.render.gbuffer import GBuffer

    window = glfw.get_current_context()
    try:
        with HeadsetSession(system, None, lambda: reclaim_context(window)) as session, ResourceScope() as textures:
            image = GBuffer.allocate(textures, system.eye_size)
            for texture in (image.colour, image.depth_id):
                GL.glClearTexImage(texture.name, 0, GL.GL_RED, GL.GL_FLOAT, None)
            frame_count = 0
            is_tracked = False
            deadline_s = time.monotonic() + _SESSION_TIMEOUT_S
            while time.monotonic() < deadline_s and not (is_tracked and frame_count >= _MIN_SESSION_FRAME_COUNT):
                if frame := session.wait_for_frame():
                    session.submit_frame((image, image))
                    frame_count += 1
                    is_tracked = any(hand.pose is not None for hand in frame.hands)
                elif not session.is_running:
                    time.sleep(0.02)
            headset_hint = "" if frame_count else "\nIt is asleep or not tracking. Put it on, and run this again."
            yield CheckResult("Headset", not headset_hint, session.describe_session() + headset_hint)
            if frame_count:
                controller_hint = (
                    "" if is_tracked else "\nNone is tracked. Wake them, and close the runtime's own menu."
                )
                yield CheckResult("Controllers", is_tracked, session.controllers.describe_profiles() + controller_hint)
    except UserError as error:
        yield CheckResult("Headset", False, str(error))
    except xr.XrException as error:
        fix_hint = "Restart the headset's PC software, and update the GPU's driver."
        yield CheckResult("Headset", False, f"{system.name} rejected a frame ({get_error_name(error)}).\n{fix_hint}")
