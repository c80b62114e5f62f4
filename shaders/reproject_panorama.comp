// Reprojects a partly accumulated panorama into a source view, as the input of a recurrent net.
// In:  `panorama`, sRGB-encoded; alpha is its coverage.
// Out: `reprojected_history`, sRGB-encoded; alpha is the confidence.
#include "lens_warp.glsl"
#include "panorama.glsl"

uniform sampler2D panorama;
layout(rgba8) writeonly uniform image2D reprojected_history;
uniform mat4 panorama_from_image;

const float CONFIDENCE = 0.9;

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(reprojected_history);
    if (any(greaterThanEqual(texel, size))) return;
    vec4 direction = panorama_from_image * vec4(get_planar_uv((vec2(texel) + 0.5) / vec2(size)), 1.0, 0.0);
    vec4 history = textureLod(panorama, get_panorama_uv(direction.xyz), 0.0);
    imageStore(reprojected_history, texel, vec4(history.rgb, CONFIDENCE * smoothstep(0.1, 0.6, history.a)));
}
