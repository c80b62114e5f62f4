// Resamples a planar G-buffer to the lens-matched projection of a net's source image.
// In:  `planar_colour`, sRGB-encoded, and `planar_depth_id`.
// Out: `colour` and `depth_id`, in the same formats.
#define FLAT
const float SHARPNESS = 0.6;
#include "cubic.glsl"
#include "lens_warp.glsl"

uniform sampler2D planar_colour;
uniform sampler2D planar_depth_id;
layout(rgba8) writeonly uniform image2D colour;
layout(rg32f) writeonly uniform image2D depth_id;

const float SILHOUETTE_DEPTH_RATIO = 0.05;

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(colour);
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec2 planar_uv = get_planar_uv(uv);
    vec2 planar_size = vec2(textureSize(planar_colour, 0));

    // Bicubic on the axis, and a box filter where a texel covers several planar texels.
    vec2 footprint = get_tangent_per_uv(uv) / ((tangents.yw - tangents.xz) * vec2(size));
    vec2 tap_offset = max(footprint - 1.0 / planar_size, 0.0) / 3.0;
    vec4 box = vec4(0.0);
    for (int tap = 0; tap < 4; tap++)
        box += 0.25 * textureLod(planar_colour, planar_uv + tap_offset * (2.0 * vec2(tap & 1, tap >> 1) - 1.0), 0.0);
    float box_weight = smoothstep(0.1, 0.5, length(tap_offset * planar_size));
    imageStore(colour, texel, mix(sample_bicubic(planar_colour, vec3(planar_uv, 0.0), planar_size), box, box_weight));

    // Depth is interpolated within a surface, since the shape cues differentiate it, but never across a silhouette.
    vec2 position = clamp(planar_uv * planar_size, vec2(0.5), planar_size - 0.5);
    vec2 nearest = texelFetch(planar_depth_id, ivec2(position), 0).rg;
    vec2 corner = floor(position + 0.5);
    vec4 depths = textureGather(planar_depth_id, corner / planar_size, 0);
    vec2 weights = position + 0.5 - corner;
    vec2 rows = mix(depths.wx, depths.zy, weights.x);
    bool is_one_surface = all(lessThanEqual(abs(depths - nearest.x), vec4(SILHOUETTE_DEPTH_RATIO * nearest.x)));
    imageStore(depth_id, texel, vec4(is_one_surface ? mix(rows.x, rows.y, weights.y) : nearest.x, nearest.y, 0.0, 0.0));
}
