// Brings a net's output to the painting's palette, and lays the painting's own sky over it.
// In:  `net_output` from unscale.comp, `guided_colour` from add_motifs.comp, and `local_statistics`.
// Out: `graded_output`, with the alpha of `net_output`. All colours are sRGB-encoded.
#include "colour_grade.glsl"
#include "motif_sky.glsl"

uniform sampler2D net_output;
uniform sampler2D guided_colour;
uniform sampler2D local_statistics;
layout(rgba8) writeonly uniform image2D graded_output;
uniform mat4 grade;

const float SKY_OPACITY = 0.86;  // the remainder is the net's strokes, which tie the sky to the scene
const float MIN_SILHOUETTE_CONTRAST = 0.2;  // in luma
const float HALO_RADIUS_PX = 9.0;

// The change of the sky's luma that separates it from the objects nearby.
float compute_halo(vec2 uv, float sky_luma) {
    vec4 sum = vec4(0.0);
    for (int tap = 0; tap < 8; tap++) {
        float angle = 0.785398 * float(tap);
        vec2 tap_uv = uv + HALO_RADIUS_PX * vec2(cos(angle), sin(angle)) / vec2(textureSize(net_output, 0));
        sum += (1.0 - textureLod(guided_colour, tap_uv, 0.0).a) * vec4(textureLod(net_output, tap_uv, 0.0).rgb, 1.0);
    }
    float object_luma = dot(apply_grade(sum.rgb / max(sum.a, 1e-3), grade), LUMA);
    float shortfall = max(MIN_SILHOUETTE_CONTRAST - abs(sky_luma - object_luma), 0.0);
    return shortfall * min(sum.a, 1.0) * clamp(8.0 * (0.58 - sky_luma), -1.0, 1.0);
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(graded_output);
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec4 stylized = texelFetch(net_output, texel, 0);
    vec3 rgb = apply_grade(stylized.rgb, grade);
    // The outlines that nets draw around objects lie partly on the sky, and are kept.
    float sky_weight = 0.0;
    for (int tap = 0; tap < 4; tap++)
        sky_weight += 0.25 * textureLod(guided_colour, uv + 1.6 * (vec2(tap & 1, tap >> 1) - 0.5) / vec2(size), 0.0).a;
    sky_weight = smoothstep(0.4, 1.0, sky_weight);
    if (sky_detection != SKY_NONE && sky_weight > 0.0) {
        vec3 sky = sample_sky_motifs(get_sky_direction(uv, texelFetch(depth_id, texel, 0).r));
        float object_coverage = 1.0 - textureLod(local_statistics, uv, 0.0).g;
        if (object_coverage > 0.01 && get_sky_weight(uv) > 0.5)
            sky += min(3.0 * object_coverage, 1.0) * compute_halo(uv, dot(sky, LUMA));
        rgb = mix(rgb, sky, motif_strength * SKY_OPACITY * sky_weight);
    }
    imageStore(graded_output, texel, vec4(rgb, stylized.a));
}
