"""The uniform block through which the resolve pass and the stabiliser sample the history buffers."""

from viewer.core.frame import MAX_STEREO_HISTORIES, MAX_TRANSFORM_GROUPS
from viewer.gl.uniform_layout import UniformLayout

HISTORY_LAYOUT = UniformLayout(
    "History",
    history_size="vec2",
    current_eye="int",  # the eye being drawn; its own buffer is the fallback
    is_stabilised="bool",  # if false, only that eye's buffer is sampled, as in the original method
    is_counting="bool",  # count hole-filled and unstyled pixels, for the comfort benchmark
    pose_slot="int",  # the skinning cache slot of the view being drawn
    motion_kind="int",  # a `MotionKind`
    history_lens_warp="float",  # see viewer/stylize/lens_warp.py
    world_from_view="mat4",
    view_from_world="mat4",
    # By style and eye. x: the array layer. y: the parallax since it was drawn, in pixels per unit of inverse depth,
    # for its own eye. z: the same for the farther eye. w: the edge sharpening gain.
    history_params=f"vec4[{2 * MAX_STEREO_HISTORIES}]",
    skinned_history_params=f"vec4[{2 * MAX_STEREO_HISTORIES}]",
    # By style and eye. The columns: a scale and an offset from planar uv to tangents, and from warped tangents to uv.
    history_lenses=f"mat4x2[{2 * MAX_STEREO_HISTORIES}]",
    skinned_history_lenses=f"mat4x2[{2 * MAX_STEREO_HISTORIES}]",
    # by style; x and y: each eye's slot of the skinning cache or the flow field
    motion_slots=f"ivec4[{MAX_STEREO_HISTORIES}]",
    # by style, transform index and eye
    history_from_image=f"mat4x3[{2 * MAX_TRANSFORM_GROUPS * MAX_STEREO_HISTORIES}]",
)
