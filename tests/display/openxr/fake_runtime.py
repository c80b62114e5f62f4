"""A fake OpenXR runtime, for conditions that Monado cannot produce. It is no evidence about real runtimes.

It checks the order of calls: a violation of the specification fails the test.
"""

import ctypes
from collections import deque
from types import SimpleNamespace

import xr
from OpenGL import GL
from xr import raw_functions as raw

from viewer.core.geometry import Size
from viewer.display.openxr import session
from viewer.gl.objects import Texture

State = xr.SessionState
Result = xr.Result
Space = xr.ReferenceSpaceType
ALL_FLAGS = 0xF
EYE_SIZE = Size(32, 24)


def _create_handle(handle_type, value):
    return ctypes.cast(int(value), handle_type)


def _get_handle_value(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value


class FakeRuntime:
    def __init__(self, monkeypatch):
        self.extensions = ["XR_KHR_opengl_enable", "XR_KHR_composition_layer_depth", "XR_FB_display_refresh_rate"]
        self.name = b"Fake"
        self.colour_space = None
        self.gl_errors = []  # those pending in swapchain calls
        self.formats = [GL.GL_RGBA8, GL.GL_SRGB8_ALPHA8, GL.GL_DEPTH_COMPONENT32F]
        self.spaces = [Space.VIEW, Space.LOCAL, Space.STAGE]
        self.errors = {}  # exceptions to raise, by pyopenxr function name
        self.uncreatable_formats = ()
        self.unrenderable_formats = ()
        self.rejected_profile = None
        self.initial_states = [State.IDLE, State.READY]
        self.should_render = self.focused = True
        self.period_ns = 11_111_111
        self.time_ns = 10**12
        self.refresh_hz = 90.0
        self.head = [0.0, 0.0, 0.0]
        self.local_height = 1.2
        self.view_flags = self.hand_flags = ALL_FLAGS
        self.eye_w = 1.0
        self.inputs = {}  # by action and hand
        self.get_end_frame_result = lambda depth: Result.SUCCESS
        self.events = deque()
        self.names = [None]
        self.swapchains = [None]
        self.layer_counts = []
        self.vibrations = []
        self.bindings = {}
        self.labels = {}
        self.running = self.in_frame = self.instance_open = self.session_open = False
        self.session_count = 0
        self.masks = [([], []), ([], [])]  # each eye's vertices and indices
        self.mask_result = Result.SUCCESS
        self.mask_calls = []
        self._get_mask = xr.PFN_xrGetVisibilityMaskKHR(self._get_visibility_mask)
        monkeypatch.setattr(session, "create_graphics_binding", lambda: None)
        for name in dir(self):
            if name.startswith("xr"):
                monkeypatch.setattr(raw, name, getattr(self, name))
        for name, function in self._create_wrappers().items():
            monkeypatch.setattr(xr, name, self._inject_errors(name, function))

    def _inject_errors(self, name, function):
        def call_or_raise(*arguments):
            if name in self.errors:
                raise self.errors[name]
            return function(*arguments)

        return call_or_raise

    def _intern_name(self, name):
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def _create_wrappers(self):
        view = xr.ViewConfigurationView(EYE_SIZE.width, 64, EYE_SIZE.height, 64)
        return {
            "enumerate_instance_extension_properties": lambda: [
                xr.ExtensionProperties(name) for name in self.extensions
            ],
            "create_instance": self._create_instance,
            "get_instance_properties": lambda _: SimpleNamespace(runtime_name=self.name, runtime_version="1"),
            "get_system": lambda *_: 1,
            "get_system_properties": lambda *_: SimpleNamespace(system_name=b"Visor"),
            "enumerate_view_configuration_views": lambda *_: [view, view],
            "enumerate_environment_blend_modes": lambda *_: [1],
            "get_opengl_graphics_requirements_khr": lambda *_: xr.GraphicsRequirementsOpenGLKHR(),
            "create_session": self._create_session,
            "enumerate_reference_spaces": lambda _: self.spaces,
            "create_reference_space": lambda _, info: _create_handle(
                xr.Space, self._intern_name(info.reference_space_type.name)
            ),
            "string_to_path": lambda _, text: self._intern_name(text),
            "create_action_set": lambda *_: xr.ActionSet(),
            "create_action": self._create_action,
            "suggest_interaction_profile_bindings": self._suggest_bindings,
            "attach_session_action_sets": lambda *_: None,
            "create_action_space": self._create_action_space,
            "enumerate_swapchain_formats": lambda _: self.formats,
            "create_swapchain": self._create_swapchain,
            "enumerate_swapchain_images": lambda swapchain, _: [
                SimpleNamespace(image=self._get_swapchain(swapchain).texture.name)
            ],
            "get_instance_proc_addr": self._get_proc_address,
            "set_color_space_fb": self._set_colour_space,
            "get_display_refresh_rate_fb": lambda _: ctypes.c_float(self.refresh_hz),
        }

    def queue_states(self, *states):
        self.events.extend(xr.EventDataSessionStateChanged(state=state) for state in states)

    def _set_colour_space(self, _, space):
        assert "XR_FB_color_space" in self.enabled_extensions
        self.colour_space = space

    def _get_proc_address(self, _, name):
        assert name == "xrGetVisibilityMaskKHR" and "XR_KHR_visibility_mask" in self.enabled_extensions
        return ctypes.cast(self._get_mask, xr.PFN_xrVoidFunction)

    def _get_visibility_mask(self, _, configuration, eye, mask_type, pointer):
        """Called through ctypes, which discards exceptions, so calls are recorded for the test to check."""
        mask = pointer[0]
        (vertices, indices) = self.masks[eye]
        capacities = mask.vertex_capacity_input, mask.index_capacity_input
        valid = (
            self.session_open
            and configuration == xr.ViewConfigurationType.PRIMARY_STEREO
            and mask_type == xr.VisibilityMaskTypeKHR.HIDDEN_TRIANGLE_MESH
            and mask.type == xr.StructureType.VISIBILITY_MASK_KHR
            and not mask._next
        )
        self.mask_calls.append((eye, *capacities) if valid else "invalid")
        if self.mask_result != Result.SUCCESS:
            return self.mask_result
        mask.vertex_count_output = len(vertices)
        mask.index_count_output = len(indices)
        if 0 in capacities:
            return Result.SUCCESS
        if capacities[0] < len(vertices) or capacities[1] < len(indices):
            return Result.ERROR_SIZE_INSUFFICIENT
        for offset, vertex in enumerate(vertices):
            mask.vertices[offset] = xr.Vector2f(*vertex)
        for offset, index in enumerate(indices):
            mask.indices[offset] = index
        return Result.SUCCESS

    def _create_instance(self, info):
        self.enabled_extensions = [
            info._enabled_extension_names[index].decode() for index in range(info.enabled_extension_count)
        ]
        assert not self.instance_open, "the loader allows one instance"
        self.instance_open = True
        return xr.Instance()

    def _create_session(self, *_):
        assert self.instance_open and not self.session_open
        self.session_open = True
        self.session_count = self.session_count + 1
        self.events.clear()
        self.queue_states(*self.initial_states)
        return xr.Session()

    def _create_action(self, _, info):
        self.labels[info.action_name.decode()] = info.localized_action_name.decode()
        return _create_handle(xr.Action, self._intern_name(info.action_name.decode()))

    def _create_action_space(self, _, info):
        is_aim = self.names[_get_handle_value(info.action)].endswith("_aim")
        return _create_handle(xr.Space, self._intern_name("aim" if is_aim else "hand"))

    def _suggest_bindings(self, _, suggestion):
        profile = self.names[suggestion.interaction_profile].removeprefix("/interaction_profiles/")
        if profile == self.rejected_profile:
            raise xr.PathUnsupportedError
        self.bindings[profile] = [self.names[suggested.binding] for suggested in suggestion.suggested_bindings]

    def _create_swapchain(self, _, info):
        assert info.format in self.formats
        if info.format in self.uncreatable_formats:
            raise xr.RuntimeFailureError
        format = GL.GL_RGBA8 if info.format in self.unrenderable_formats else info.format
        self.swapchains.append(SimpleNamespace(texture=Texture(Size(info.width, info.height), format), stage="free"))
        return _create_handle(xr.Swapchain, len(self.swapchains) - 1)

    def _get_swapchain(self, handle):
        return self.swapchains[_get_handle_value(handle)]

    def _transition_image(self, handle, expected_stage, next_stage):
        self.gl_errors += iter(GL.glGetError, GL.GL_NO_ERROR)
        assert self._get_swapchain(handle).stage == expected_stage
        self._get_swapchain(handle).stage = next_stage
        return Result.SUCCESS

    def xrAcquireSwapchainImage(self, swapchain, *_):
        return self._transition_image(swapchain, "free", "acquired")

    def xrWaitSwapchainImage(self, swapchain, _):
        return self._transition_image(swapchain, "acquired", "ready")

    def xrReleaseSwapchainImage(self, swapchain, _):
        return self._transition_image(swapchain, "ready", "free")

    def xrDestroySwapchain(self, swapchain):
        self._get_swapchain(swapchain).texture.close()

    def xrDestroySession(self, _):
        self.session_open = self.running = self.in_frame = False

    def xrDestroyInstance(self, _):
        self.instance_open = self.session_open  # stays True if the session was not destroyed first

    def xrPollEvent(self, _, buffer):
        assert buffer.type == xr.StructureType.EVENT_DATA_BUFFER
        if not self.events:
            return Result.EVENT_UNAVAILABLE
        event = self.events.popleft()
        ctypes.memmove(ctypes.byref(buffer), ctypes.byref(event), ctypes.sizeof(event))
        return Result.SUCCESS

    def xrBeginSession(self, *_):
        assert not self.running
        self.running = True
        self.queue_states(State.SYNCHRONIZED, State.VISIBLE, State.FOCUSED)
        return Result.SUCCESS

    def xrEndSession(self, _):
        assert self.running
        self.running = False
        return Result.SUCCESS

    def xrRequestExitSession(self, _):
        self.in_frame = False  # a frame left open is discarded
        self.queue_states(State.STOPPING, State.IDLE, State.EXITING)
        return Result.SUCCESS

    def xrWaitFrame(self, _, info, timing):
        assert self.running and not self.in_frame
        self.time_ns += 11_111_111
        timing.predicted_display_time = self.time_ns
        timing.predicted_display_period = self.period_ns
        timing.should_render = self.should_render
        return Result.SUCCESS

    def xrBeginFrame(self, *_):
        self.in_frame = True
        return Result.FRAME_DISCARDED

    def xrEndFrame(self, _, info):
        assert self.in_frame and info.display_time == self.time_ns
        self.in_frame = False
        self.layer_counts.append(info.layer_count)
        if not info.layer_count:
            return Result.SUCCESS
        views = ctypes.cast(info.layers[0], ctypes.POINTER(xr.CompositionLayerProjection))[0].views
        depths = [xr.CompositionLayerDepthInfoKHR.from_address(view.next) for view in views if view.next]
        self.colours = [self._get_swapchain(view.sub_image.swapchain).texture for view in views]
        self.depths = [
            (self._get_swapchain(depth.sub_image.swapchain).texture, depth.near_z, depth.far_z) for depth in depths
        ]
        return self.get_end_frame_result(bool(depths))

    def xrLocateViews(self, _, info, state, capacity, count, views):
        state.view_state_flags = self.view_flags
        for view in views:
            view.pose = xr.Posef(xr.Quaternionf(0, 0, 0, self.eye_w), xr.Vector3f(*self.head))
            view.fov = xr.Fovf(-0.9, 0.7, 0.8, -1.0)
        return Result.SUCCESS

    def xrLocateSpace(self, space, base, time_ns, location):
        name = self.names[_get_handle_value(space)]
        controller_positions = {"hand": (0.2, -0.3, -0.4), "aim": (0.2, -0.3, -0.5)}
        position = {"VIEW": self.head, "LOCAL": (0, self.local_height, 0), **controller_positions}[name]
        location.pose = xr.Posef(position=xr.Vector3f(*position))
        location.location_flags = self.hand_flags if name in controller_positions else ALL_FLAGS
        return Result.SUCCESS

    def xrSyncActions(self, *_):
        return Result.SUCCESS if self.focused else Result.SESSION_NOT_FOCUSED

    def _get_action_state(self, _, query, state):
        side, _, name = self.names[_get_handle_value(query.action)].partition("_")
        key = (name, side)
        state.is_active = key in self.inputs
        if state.is_active:
            value = self.inputs[key]
            state.current_state = xr.Vector2f(*value) if isinstance(value, tuple) else value
        return Result.SUCCESS

    xrGetActionStateFloat = xrGetActionStateBoolean = xrGetActionStateVector2f = _get_action_state

    def xrApplyHapticFeedback(self, _, info, haptic):
        vibration = ctypes.cast(haptic, ctypes.POINTER(xr.HapticVibration))[0]
        self.vibrations.append((self.names[_get_handle_value(info.action)], vibration.amplitude, vibration.duration))
        return Result.SUCCESS if self.focused else Result.SESSION_NOT_FOCUSED
