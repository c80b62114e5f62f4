// Expands each visible splat to two triangles.
// In:  the quads of splat_project.comp, and the list of splat_compact.comp.
// Out: the offset from the splat's centre in standard deviations, and its sRGB-encoded colour and opacity.
#include "splat_quads.glsl"

layout(std430) readonly buffer Quads { Quad quads[]; };
layout(std430) readonly buffer VisibleIndices { uint visible_indices[]; };

uniform vec2 size_px;

noperspective out vec2 offset;
flat out vec4 splat_colour;

void main() {
    Quad quad = quads[visible_indices[gl_VertexID / 6]];
    ivec2 corner = (ivec2(0x1A, 0x34) >> (gl_VertexID % 6)) & 1;  // one bit for each of the six vertices
    splat_colour = vec4(unpackHalf2x16(quad.colour.x), unpackHalf2x16(quad.colour.y));
    offset = vec2(2 * corner - 1) * get_cutoff_radius(max(splat_colour.a, MIN_ALPHA));
    vec2 offset_px = offset.x * unpackHalf2x16(quad.axes.x) + offset.y * unpackHalf2x16(quad.axes.y);
    gl_Position = vec4(quad.centre + 2.0 * offset_px / size_px, 0.0, 1.0);
}
