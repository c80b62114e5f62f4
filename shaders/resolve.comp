// Resolves the multisampled target into a G-buffer. STYLIZED composites the stylized colour, BLUR_EDGES lists the
// silhouette pixels for edge_blur.comp, and MIXED blends several styles by the weights of style_weights.glsl.
// LISTED resolves only the quads that resolve_periphery.comp has listed.
// In:  each sample's depth, surface id, colour (decoded to linear when fetched) and style coverage (alpha); without
//      SHADED only the hands have the last two. With STYLIZED, the history buffers of sample_history.glsl.
// Out: `colour`, sRGB-encoded, whose alpha is the style coverage, or 1 with STYLIZED. `depth_id`: the inverse depth and
//      surface id of one side of any silhouette in the pixel, since a mean of two would belong to neither.
#include "transfer_functions.glsl"
#if STYLIZED
const float SHARPNESS = 0.75;
#include "sample_history.glsl"
#include "edges.glsl"
uniform float strength;
uniform bool has_unstyled_hands;
#endif
#if LISTED
#include "quads.glsl"
#endif
#if MIXED
#include "style_weights.glsl"
uniform vec4 bound_low;  // 1 for each history whose style targets are bound
uniform vec4 bound_high;
uniform bool is_additive;  // add to the output of the pass for other style targets
#else
const bool is_additive = false;
#endif

uniform sampler2DMS colour_samples;
uniform sampler2DMS surface_id_samples;
uniform sampler2DMS depth_samples;
layout(rgba8) uniform image2D colour;
layout(rg32f) writeonly uniform image2D depth_id;

const float SILHOUETTE_DEPTH_RATIO = 0.02;  // the relative depth difference that is a silhouette
const vec4 ONES = vec4(1.0);
float get_max_component(vec4 values) { return max(max(values.x, values.y), max(values.z, values.w)); }

void main() {
#if LISTED
    uint quad_index = gl_WorkGroupID.x * QUADS_PER_GROUP + gl_LocalInvocationIndex / 4u;
    if (quad_index >= quad_count) return;
    uint quad = quads[quad_index];
    ivec2 pixel = ivec2(quad & 0xFFFFu, quad >> 16)
        + (ivec2(gl_LocalInvocationIndex, gl_LocalInvocationIndex >> 1) & 1);
#else
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
#endif
    ivec2 size = imageSize(colour);
    if (any(greaterThanEqual(pixel, size))) return;
    vec4 depths;
    vec4 coverages = ONES;
    mat4 colours = mat4(0.0);
    int sample_index = 0;
    float sample_depth = 0.0;
    float max_coverage = -1.0;
    for (int n = 0; n < 4; n++) {
        depths[n] = texelFetch(depth_samples, pixel, n).r;
#if SHADED
        colours[n] = texelFetch(colour_samples, pixel, n);
        coverages[n] = colours[n].a;
#endif
        // The first sample with the highest coverage represents the pixel, so a pixel with an unstyled object's id is
        // entirely unstyled.
        if (coverages[n] > max_coverage) {
            max_coverage = coverages[n];
            sample_index = n;
            sample_depth = depths[n];
        }
    }
    if (get_max_component(depths) == 1.0) {  // hidden by the visibility mask
        imageStore(colour, pixel, vec4(0.0));
        imageStore(depth_id, pixel, vec4(0.0));
        return;
    }
    // 1 for each sample on the same surface as the representative one.
    vec4 side_mask = step(abs(depths - sample_depth), vec4(SILHOUETTE_DEPTH_RATIO * sample_depth));
    // A steep plane is also one surface: its two pairs of opposite samples have the same mean depth.
    float tolerance = 0.05 * (get_max_component(depths) + get_max_component(-depths));
    bool is_sloped = min(abs(depths.x - depths.y), abs(depths.x - depths.z)) > tolerance;
    if (is_sloped && abs(dot(depths, vec4(1, -1, -1, 1))) < tolerance) side_mask = ONES;
    float surface_id = sample_depth > 0.0 ? texelFetch(surface_id_samples, pixel, sample_index).r : 0.0;
#if MIXED
    // Two styles also meet where objects touch, with no depth discontinuity. The opposite sample then represents half
    // of the pixel.
    float opposite_id = texelFetch(surface_id_samples, pixel, 3 - sample_index).r;
    bool is_split = side_mask == ONES && depths.x > 0.0 && opposite_id != surface_id
        && !is_skinned(max(surface_id, opposite_id));
    if (is_split) side_mask = sample_index < 2 ? vec4(1, 1, 0, 0) : vec4(0, 0, 1, 1);
#endif
    float depth = dot(side_mask, depths) / dot(side_mask, ONES);
    imageStore(depth_id, pixel, vec4(depth / NEAR_M, surface_id, 0.0, 0.0));

#if STYLIZED
    vec3 styled = vec3(0.0);
    vec4 unstyled = vec4(0.0);  // a sum in linear light, and its weight
#if SHADED
    coverages *= strength;
    unstyled = vec4((colours * (1.0 - coverages)).rgb, dot(1.0 - coverages, ONES));
#endif
#if BLUR_EDGES
    float max_depth_step = 0.0;
    ivec2 tap_offset = ivec2(2, 1);  // its four rotations hit any thin object within two pixels
    for (int n = 0; n < 4; n++, tap_offset = ivec2(-tap_offset.y, tap_offset.x)) {
        float neighbour_depth = texelFetch(depth_samples, clamp(pixel + tap_offset, ivec2(0), size - 1), n).r;
        if (neighbour_depth < 1.0) max_depth_step = max(max_depth_step, abs(neighbour_depth - depth));
    }
    bool is_edge = max_depth_step > 2.0 * SILHOUETTE_DEPTH_RATIO * depth || side_mask != ONES;
#endif

    // Each side of a silhouette samples the history separately.
    for (bool is_first_side = true; true; is_first_side = false) {
        float weight = dot(side_mask, coverages);
#if !SHADED
        int transform_index = unpack_transform_index(surface_id);
        bool is_hand = transform_index == LEFT_HAND_TRANSFORM || transform_index == RIGHT_HAND_TRANSFORM;
        if (has_unstyled_hands && is_hand) {
            unstyled += weight * vec4(texelFetch(colour_samples, pixel, sample_index).rgb, 1.0);
            weight = 0.0;
        }
#endif
        vec4 point = vec4((vec2(pixel) + 0.5) / vec2(size), 1.0, depth / NEAR_M);
#if MIXED
        vec4 low;
        vec4 high;
        float styled_fraction = get_style_weights(surface_id, point, low, high);
#if SHADED
        vec4 unstyled_weights = side_mask * coverages * (1.0 - styled_fraction);
        unstyled += vec4((colours * unstyled_weights).rgb, dot(unstyled_weights, ONES));
#endif
        low *= weight * bound_low;
        high *= weight * bound_high;
        float style_weight = get_max_component(max(low, high));
        do {  // a software renderer executes the body of a `for` one extra time
            vec4 low_indices = step(style_weight, low) * LOW_HISTORY_INDICES;
            vec4 high_indices = step(style_weight, high) * HIGH_HISTORY_INDICES;
            history_index = int(get_max_component(max(low_indices, high_indices)) * sign(style_weight));
            styled += style_weight * sample_history(point, surface_id, sign(style_weight)).rgb;
            low *= vec4(notEqual(LOW_HISTORY_INDICES, vec4(history_index)));
            high *= vec4(notEqual(HIGH_HISTORY_INDICES, vec4(history_index)));
            if (is_counting && is_first_side && style_weight > 0.5 * weight) count_history_coverage();
            style_weight = get_max_component(max(low, high));
        } while (style_weight > 0.0);
#else
        styled += weight * sample_history(point, surface_id, sign(weight)).rgb;
        if (is_counting && is_first_side && weight > 0.0) count_history_coverage();
#endif
        if (!is_first_side || side_mask == ONES) break;
        // The sample that differs most in depth represents the other side.
        vec4 depth_errors = abs(depths - depth);
        vec4 farthest_mask = step(get_max_component(depth_errors), depth_errors);
        sample_index = farthest_mask.x > 0.0 ? 0 : farthest_mask.y > 0.0 ? 1 : farthest_mask.z > 0.0 ? 2 : 3;
        side_mask = 1.0 - side_mask;
        depth = dot(farthest_mask, depths) / dot(farthest_mask, ONES);
        surface_id = depth > 0.0 ? texelFetch(surface_id_samples, pixel, sample_index).r : 0.0;
#if MIXED
        if (is_split) surface_id = opposite_id;
#endif
    }
    if (is_additive) styled += 4.0 * imageLoad(colour, pixel).rgb;
    else if (unstyled.a > 0.0) styled += unstyled.a * encode_srgb(unstyled.rgb / unstyled.a);
    imageStore(colour, pixel, vec4(0.25 * styled, 1.0));

#if BLUR_EDGES
    if (is_edge && unstyled.a == 0.0 && !is_additive) {
        uint index = atomicAdd(edge_count, 1u);
        if (index < uint(edges.length())) {
            edges[index].x = uint(pixel.x | pixel.y << 16);
            if (index % GROUP_SIZE == 0u) atomicAdd(group_count_x, 1u);
        }
    }
#endif
#else
    vec4 mean = colours * vec4(0.25);
    imageStore(colour, pixel, vec4(encode_srgb(mean.rgb), mean.a));
#endif
}
