"""The OpenXR instance and its head-mounted system. Nothing here requires a GL context."""

import logging
import os
from dataclasses import dataclass

import xr
from xr import raw_functions as raw

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr.installed import InstalledRuntime, find_active_runtime
from viewer.display.openxr.results import get_error_name
from viewer.windows import get_ascii_path

log = logging.getLogger(__name__)

STEREO = xr.ViewConfigurationType.PRIMARY_STEREO
OPENGL = "XR_KHR_opengl_enable"
DEPTH = "XR_KHR_composition_layer_depth"
REFRESH_RATE = "XR_FB_display_refresh_rate"
COLOUR_SPACE = "XR_FB_color_space"
VISIBILITY_MASK = "XR_KHR_visibility_mask"

_API_VERSION = xr.Version(1, 0, 0)  # SteamVR has rejected 1.1

if _layer_paths := os.environ.get("XR_API_LAYER_PATH"):  # importing pyopenxr adds its layer directory
    os.environ["XR_API_LAYER_PATH"] = os.pathsep.join(map(get_ascii_path, _layer_paths.split(os.pathsep)))


class HeadsetNotFound(UserError):
    """The runtime is running but has no headset. It may find one later."""


@dataclass(frozen=True)
class System:
    """A headset. It is valid while its runtime is open."""

    runtime: "Runtime"
    id: xr.SystemId
    name: str
    eye_size: Size
    max_eye_size: Size
    blend_mode: xr.EnvironmentBlendMode


class Runtime(ResourceScope):
    """The loader allows one instance at a time. Its XR_ENABLE_API_LAYERS variable enables validation layers."""

    def __init__(self) -> None:
        installed = find_active_runtime()
        self._fix_hint = (installed or InstalledRuntime("")).fix_hint
        try:
            supported_extensions = {
                extension.extension_name.decode() for extension in xr.enumerate_instance_extension_properties()
            }
            if OPENGL not in supported_extensions:
                raise UserError(
                    f"The active OpenXR runtime{f', {installed.name},' if installed else ''} does not support OpenGL.\n"
                    "Make SteamVR or Meta Quest Link the active runtime, in that program's settings."
                )
            self.extensions = [
                name
                for name in (OPENGL, DEPTH, REFRESH_RATE, COLOUR_SPACE, VISIBILITY_MASK)
                if name in supported_extensions
            ]
            application = xr.ApplicationInfo("StyleVR", api_version=_API_VERSION)
            self.instance = xr.create_instance(
                xr.InstanceCreateInfo(application_info=application, enabled_extension_names=self.extensions)
            )
            self.on_close(raw.xrDestroyInstance, self.instance)
            properties = xr.get_instance_properties(self.instance)
        except xr.XrException as error:
            if installed is None:
                raise UserError(
                    "No OpenXR runtime is active.\n"
                    "Install Meta Quest Link, SteamVR or Monado, and make it the active OpenXR runtime in its settings."
                ) from error
            raise UserError(
                f"The OpenXR runtime, {installed.name}, is not running or has no headset ({get_error_name(error)}).\n"
                + self._fix_hint
            ) from error
        self.name = f"{properties.runtime_name.decode(errors='replace')} {properties.runtime_version}"
        self.is_virtual_desktop = self.name.startswith("VirtualDesktopXR")
        log.debug("OpenXR runtime %s; using %s of %s", self.name, self.extensions, sorted(supported_extensions))

    def find_headset(self) -> System:
        try:
            system = xr.get_system(self.instance, xr.SystemGetInfo(xr.FormFactor.HEAD_MOUNTED_DISPLAY))
            name = xr.get_system_properties(self.instance, system).system_name.decode(errors="replace")
            views = xr.enumerate_view_configuration_views(self.instance, system, STEREO)
            modes = list(xr.enumerate_environment_blend_modes(self.instance, system, STEREO))
        except xr.XrException as error:
            error_type = HeadsetNotFound if isinstance(error, xr.FormFactorUnavailableError) else UserError
            raise error_type(
                f"The OpenXR runtime, {self.name}, finds no headset ({get_error_name(error)}).\n{self._fix_hint}"
            ) from error
        opaque = xr.EnvironmentBlendMode.OPAQUE
        return System(
            self,
            system,
            name,
            max(Size(view.recommended_image_rect_width, view.recommended_image_rect_height) for view in views),
            min(Size(view.max_image_rect_width, view.max_image_rect_height) for view in views),
            opaque if opaque in modes else xr.EnvironmentBlendMode(modes[0]),
        )
