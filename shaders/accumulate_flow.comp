// Accumulates a video's optical flow from one frame back to an earlier one.
// In:  a ring buffer with each frame's flow to its predecessor.
// Out: one equirectangular slot of `flow_field`. xyz: the world-space offset to the earlier direction.
//      w: the accumulated change in appearance, in 0..1.
#include "sphere.glsl"

uniform sampler2DArray frame_motion;  // as `VideoFrame.motion` in viewer/scene/equirect.py
layout(rgba16f) writeonly uniform image2DArray flow_field;
uniform vec4 angles;  // of the video: left, right, bottom and top, in radians
uniform mat4 image_from_world;
uniform ivec2 frame_indices;  // the later frame, then the earlier one
uniform int slot;

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(flow_field).xy;
    if (any(greaterThanEqual(texel, size))) return;
    vec3 world_direction = angles_to_direction(((vec2(texel) + 0.5) / vec2(size) - 0.5) * vec2(TAU, 0.5 * TAU));
    vec2 start_angle = direction_to_angles(mat3(image_from_world) * world_direction);
    vec2 angle = start_angle;
    float change = float(frame_indices.x - frame_indices.y > MOTION_FRAME_COUNT / 2);
    for (int frame_index = frame_indices.x; frame_index > max(frame_indices.y, frame_indices.x - MOTION_FRAME_COUNT / 2); frame_index--) {
        vec2 wrapped = vec2(mod(angle.x + 0.5 * TAU, TAU) - 0.5 * TAU, angle.y);
        vec2 uv = (wrapped - angles.xz) / (angles.yw - angles.xz);
        vec3 motion = uv == clamp(uv, 0.0, 1.0) ? textureLod(frame_motion, vec3(uv, frame_index % MOTION_FRAME_COUNT), 0.0).xyz : vec3(0.0);
        angle += motion.xy;
        change += motion.z;
    }
    vec3 world_offset = transpose(mat3(image_from_world)) * (angles_to_direction(angle) - angles_to_direction(start_angle));
    imageStore(flow_field, ivec3(texel, slot), vec4(world_offset, min(change, 1.0)));
}
