// Fade pass: evaluates one history buffer's cross-fade at `phase`, from 0 to 1.
// In:  one slot of `fade_source`, `fade_target` and `local_mean`.
// Out: that slot of `current_colour`. All are sRGB-encoded.
#include "cross_fade.glsl"

uniform sampler2DArray fade_source;
uniform sampler2DArray fade_target;
uniform sampler2DArray local_mean;
layout(rgba8) writeonly uniform image2DArray current_colour;
uniform int slot;
uniform float phase;

void main() {
    ivec3 texel = ivec3(gl_GlobalInvocationID.xy, slot);
    ivec2 size = imageSize(current_colour).xy;
    if (any(greaterThanEqual(texel.xy, size))) return;
    vec3 mean = textureLod(local_mean, vec3((vec2(texel.xy) + 0.5) / vec2(size), slot), 0.0).rgb;
    vec4 source = texelFetch(fade_source, texel, 0);
    vec4 target = texelFetch(fade_target, texel, 0);
    imageStore(current_colour, texel, cross_fade(source, target, phase, mean));
}
