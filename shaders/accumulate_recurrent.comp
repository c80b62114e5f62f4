// Accumulation pass for a recurrent net, whose output already continues the history and only needs blending in.
// In:  the net's output; the reprojected history, whose alpha (confidence) is its blend weight; the source colour and
//      the occluder depth.
// Out: one slot of `fade_source` (the displayed colour) and `fade_target`. All colours are sRGB-encoded.

uniform sampler2D net_output;
uniform sampler2DArray occluder_depth;  // as in sample_history.glsl
uniform sampler2D source_colour;
uniform sampler2D reprojected_history;
layout(rgba8) writeonly uniform image2DArray fade_source;
layout(rgba8) writeonly uniform image2DArray fade_target;

uniform int slot;
uniform bool has_history;

const float FULL_CONFIDENCE = 0.9;
const vec2 FADE_CONFIDENCE = vec2(0.02, 0.2);
const float SILHOUETTE_REFRESH = 0.2;
const float LIGHTING_REFRESH = 0.8;
const vec2 LIGHTING_CHANGE_RANGE = vec2(0.03, 0.07);
const float LIGHTING_RADIUS_PX = 5.5;

// 1 where the output is lighter or darker than the history at every tap, as when a shadow moves. New strokes change
// the taps in both directions.
float detect_lighting_change(ivec2 texel) {
    vec2 size = vec2(textureSize(net_output, 0));
    float low = 1.0;
    float high = -1.0;
    vec2 tap_offset = vec2(LIGHTING_RADIUS_PX, 2.5);
    for (int n = 0; n < 4; n++, tap_offset = vec2(-tap_offset.y, tap_offset.x)) {
        vec2 uv = (vec2(texel) + 0.5 + tap_offset) / size;
        vec3 difference = textureLod(net_output, uv, 0.0).rgb - textureLod(reprojected_history, uv, 0.0).rgb;
        float change = dot(difference, vec3(1.0 / 3.0));
        low = min(low, change);
        high = max(high, change);
    }
    return smoothstep(LIGHTING_CHANGE_RANGE.x, LIGHTING_CHANGE_RANGE.y, abs(low + high) - (high - low));
}

// The component of the net's output that alternates from pixel to pixel in both directions. With a still head nothing
// resamples the history, and it would accumulate into a checkerboard.
vec3 extract_checkerboard(ivec2 texel) {
    const vec3 TAP_WEIGHTS = vec3(-0.25, 0.5, -0.25);
    ivec2 last_texel = textureSize(net_output, 0) - 1;
    vec3 sum = vec3(0.0);
    float min_alpha = 1.0;
    for (int n = 0; n < 9; n++) {
        vec4 tap = texelFetch(net_output, clamp(texel + ivec2(n % 3, n / 3) - 1, ivec2(0), last_texel), 0);
        sum += TAP_WEIGHTS[n % 3] * TAP_WEIGHTS[n / 3] * tap.rgb;
        min_alpha = min(min_alpha, tap.a);
    }
    return min_alpha * sum;
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(texel, imageSize(fade_target).xy))) return;
    vec4 styled = texelFetch(net_output, texel, 0);
    vec4 history = texelFetch(reprojected_history, texel, 0);
    bool is_history_valid = has_history && history.a > 0.0;
#if !IMAGE_FLOW
    if (is_history_valid) styled.rgb -= extract_checkerboard(texel);
#endif
    if (styled.a == 0.0)
        styled = is_history_valid ? vec4(history.rgb, 1.0) : vec4(texelFetch(source_colour, texel, 0).rgb, 0.0);
    vec4 start = is_history_valid ? vec4(history.rgb, 1.0) : styled;
#if IMAGE_FLOW
    float history_weight = history.a;  // a flat video has no depth, and no cross-fade
#else
    // A blend with strokes that the net is redrawing would blur them.
    float history_weight = history.a * min(history.a / FULL_CONFIDENCE, 1.0);
    // Next to a moving silhouette, one surface's colour bleeds onto the other, so the history is replaced faster there.
    vec2 inverse_depths = texelFetch(occluder_depth, ivec3(texel, slot), 0).rg;
    float silhouette = smoothstep(0.1, 0.3, 1.0 - inverse_depths.x / max(inverse_depths.y, 1e-3));
    history_weight *= 1.0 - SILHOUETTE_REFRESH * silhouette * sign(inverse_depths.y);
    history_weight *= 1.0 - LIGHTING_REFRESH * detect_lighting_change(texel);
    // In a disocclusion the history is a copy of its surroundings, and fading from it would leave a trail of copies.
    float fade_weight = smoothstep(FADE_CONFIDENCE.x, FADE_CONFIDENCE.y, history.a);
    imageStore(fade_source, ivec3(texel, slot), mix(styled, start, fade_weight));
#endif
    imageStore(fade_target, ivec3(texel, slot), mix(styled, start, history_weight));
}
