// Evaluates a splat's Gaussian. In: see splat.vert. Out: premultiplied sRGB-encoded colour, blended from front to back.
#include "splat_quads.glsl"

noperspective in vec2 offset;
flat in vec4 splat_colour;

layout(location = 0) out vec4 colour;

void main() {
    float radius_squared = dot(offset, offset);
    float alpha = splat_colour.a * exp(-0.5 * radius_squared);
    if (alpha < MIN_ALPHA || radius_squared > MAX_RADIUS_SQUARED) discard;
    colour = vec4(alpha * splat_colour.rgb, alpha);
}
