// Accumulation pass for a feed-forward net: combines its output with the reprojected history, in the source view.
// In:  the net's output and its local mean, the source G-buffer, and the displayed history (sample_history.glsl).
// Out: one slot of `fade_source` (the displayed colour) and `fade_target`. All colours are sRGB-encoded.
// Without STABILISED, the output is used unchanged, and `new_occluder_depth` gets the undilated inverse depth.
const float SHARPNESS = 0.9;
#include "sample_history.glsl"
#include "cross_fade.glsl"
#include "lens_warp.glsl"

uniform sampler2D net_output;
uniform sampler2D depth_id;
uniform sampler2D source_colour;
uniform sampler2DArray local_mean;
layout(rgba8) writeonly uniform image2DArray fade_source;
layout(rgba8) writeonly uniform image2DArray fade_target;
layout(rgba16f) writeonly uniform image2DArray new_occluder_depth;

uniform int slot;
uniform bool has_history;
uniform bool is_fading;
uniform float band_phase;  // 0..1: selects the bands that take the net's output
uniform float band_fraction;  // the fraction of the view that they cover
uniform mat4 bands_from_image;  // to the space of directions in which the bands are fixed

const float BAND_FEATHER = 0.04;
// A flat video has a result for every frame, and no bands. This is the output's weight where the flow is reliable.
const float MIN_FLAT_VIDEO_WEIGHT = 0.3;

// The weight of the net's output. Soft-edged bands of the view are updated alternately, so that the whole view never
// pulses and a stroke lasts for several results.
float get_band_weight(vec2 uv) {
    vec3 position = 18.0 * normalize((bands_from_image * vec4(get_planar_uv(uv), 1.0, 0.0)).xyz);
    float wave = 0.16 * (position.x + position.y + position.z)
        + 0.3 * dot(sin(position.yzx + 1.3 * sin(0.8 * position.zxy)), vec3(1.0));
    float band_distance = abs(fract(wave - band_phase) - 0.5);
    if (band_fraction == 1.0) return 1.0;
    return 1.0 - smoothstep(-BAND_FEATHER, BAND_FEATHER, band_distance - 0.5 * band_fraction);
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(fade_target).xy;
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec2 texel_depth_id = texelFetch(depth_id, texel, 0).rg;
    vec4 target = texelFetch(net_output, texel, 0);
    vec4 source = target;
#if !STABILISED
    if (target.a == 0.0) {
        mat4x3 history_from_view = history_from_image[2 * unpack_transform_index(texel_depth_id.y) + current_eye];
        vec3 projected = (history_from_view * vec4(uv, 1.0, texel_depth_id.x)).xyz;
        vec2 position = projected.xy / max(projected.z, 1e-3);
        target = textureLod(current_colour, vec3(position, history_params[current_eye].x), 0.0);
        if (!has_history || target.a < 0.5 || position != clamp(position, 0.0, 1.0))
            target = vec4(texelFetch(source_colour, texel, 0).rgb, 0.0);
    }
    imageStore(fade_target, ivec3(texel, slot), target);
    imageStore(new_occluder_depth, ivec3(texel, slot), texel_depth_id.xxxx);
#else
    if (is_fading || target.a == 0.0) {
        vec4 point = vec4(get_planar_uv(uv), 1.0, texel_depth_id.x);
        vec4 history = sample_history(point, texel_depth_id.y, float(has_history));
        bool is_history_valid = has_history && is_outside_history == 0.0 && history.a > 0.5;
        if (target.a == 0.0) target = is_history_valid ? history : vec4(texelFetch(source_colour, texel, 0).rgb, 0.0);
        source = is_history_valid ? history : target;
        vec3 mean = textureLod(local_mean, vec3(uv, slot), 0.0).rgb;
#if IMAGE_FLOW
        target = cross_fade(source, target, mix(MIN_FLAT_VIDEO_WEIGHT, 1.0, hole_fill_weight), mean);
#else
        target = cross_fade(source, target, max(get_band_weight(uv), hole_fill_weight), mean);
#endif
    }
    if (is_fading) imageStore(fade_source, ivec3(texel, slot), source);
    imageStore(fade_target, ivec3(texel, slot), target);
#endif
}
