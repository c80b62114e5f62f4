// Edge blur pass: a 3x3 tent filter on silhouettes, which would otherwise alias against the lower-resolution history.
// It is dispatched twice, to read and then to write, so that no pixel is read after it has changed.
// In:  the eye's colour, sRGB-encoded, and the pixel list of edges.glsl.
// Out: the same texture, blurred at those pixels.
#include "edges.glsl"

uniform sampler2D input_colour;
layout(rgba8) writeonly uniform image2D output_colour;
uniform bool is_write_pass;

void main() {
    uint index = gl_WorkGroupID.x * GROUP_SIZE + gl_LocalInvocationIndex;
    if (index >= min(edge_count, uint(edges.length()))) return;
    ivec2 pixel = ivec2(edges[index].x & 0xFFFFu, edges[index].x >> 16);
    if (is_write_pass) {
        imageStore(output_colour, pixel, unpackUnorm4x8(edges[index].y));
        return;
    }
    vec4 blurred = vec4(0.0);
    for (int tap = 0; tap < 4; tap++) {
        vec2 uv = vec2(pixel + ivec2(tap & 1, tap >> 1)) / vec2(textureSize(input_colour, 0));
        blurred += 0.25 * textureLod(input_colour, uv, 0.0);
    }
    edges[index].y = packUnorm4x8(blurred);
}
