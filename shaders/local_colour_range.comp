// Finds the colours on the two sides of each edge of the history, for the edge sharpening in sample_history.glsl.
// In:  one slot of `fade_target`, sRGB-encoded.
// Out: that slot of `local_colour_range`: their midpoint (rgb, sRGB-encoded) and its distance from either (a).

uniform sampler2DArray fade_target;
layout(rgba8) writeonly uniform image2DArray local_colour_range;
uniform int slot;

const float RADIUS_PX = 2.4;

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(local_colour_range).xy;
    if (any(greaterThanEqual(texel, size))) return;
    vec3 low = texelFetch(fade_target, ivec3(texel, slot), 0).rgb;
    vec3 high = low;
    vec2 tap_offset = vec2(RADIUS_PX, 0.0);
    for (int n = 0; n < 8; n++, tap_offset = 0.7071 * (tap_offset + vec2(-tap_offset.y, tap_offset.x))) {
        vec3 neighbour = textureLod(fade_target, vec3((vec2(texel) + 0.5 + tap_offset) / vec2(size), slot), 0.0).rgb;
        low = min(low, neighbour);
        high = max(high, neighbour);
    }
    imageStore(local_colour_range, ivec3(texel, slot), 0.5 * vec4(low + high, distance(low, high)));
}
