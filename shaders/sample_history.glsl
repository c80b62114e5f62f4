// Reprojects a surface point into the left and the right history buffer and samples its stylized colour. Both eyes get
// the same colour wherever a buffer shows the point.
// In:  the History block and the textures below, from `HistoryUniforms` in viewer/stylize/history.py.
// Out: sRGB-encoded colour from `sample_history`, and the pixel counts in the Counts block.
#include "cubic.glsl"
#include "skinned_vertices.glsl"
#include "sphere.glsl"

uniform sampler2DArray current_colour;  // sRGB-encoded; alpha is 0 where the net never gave a finite value
// Slightly blurred inverse depths. r: of the texel's own surface. g: of the nearest surface within an outline's width.
// b: of the nearest surface within a larger radius.
uniform sampler2DArray occluder_depth;
// A video's optical flow, with 1 - confidence in w. Equirectangular: a world-space offset by direction, from
// accumulate_flow.comp. Flat, which needs IMAGE_FLOW: a uv offset by uv, from `ImageSource`.
uniform sampler2DArray flow_field;

#include <History>
layout(std430) buffer Counts { uint filled_count, unstyled_count; };

// Values of `MotionKind`.
const int MOTION_EQUIRECT_FLOW = 2;

#ifndef IMAGE_FLOW
#define IMAGE_FLOW 0
#endif
#ifndef BLUR_EDGES
#define BLUR_EDGES 0
#define MIXED 0
#define HAS_MOTION 1
#endif
#if MIXED
int history_index;  // the style whose history is sampled
#else
const int history_index = 0;
#endif

// A buffer's weight falls to 0 over these fractions of its width and height, which hides the seam.
const vec2 FEATHER = vec2(0.02, 0.004);
// The parallax, in pixels, at which an occluder's colour (x) and the outline that nets draw around it (y) start to
// ghost onto the background, and at which they ghost fully. The latter grows with the depth discontinuity, which keeps
// the seam between the two buffers soft.
const vec2 GHOST_START_PX = vec2(0.8, 2.5);
const vec2 MIN_FULL_GHOST_PX = vec2(2.0, 7.0);
const vec2 MAX_FULL_GHOST_PX = vec2(12.0, 30.0);
const vec2 FULL_GHOST_PARALLAX = vec2(0.6, 0.95);
const float MAX_FILL_BLUR_PX = 10.0;
const float FILL_TAP_SPACING_PX = 2.0;

struct HistorySample {
    vec3 coords;  // u, v and the array layer
    vec2 fill_uv;  // where hole filling samples: next to the nearest occluder, at that occluder's depth
    float border_margin;  // the distance inside the nearest border, in units of FEATHER
    float visibility;  // 1 where the buffer shows the point, 0 where it is occluded or outside
    float occlusion;  // 1 where an occluder itself, and not only its outline, covers the point
    float outline_free;  // 1 where no occluder's outline covers the point
    float occluder_parallax_px;  // how far the nearest occluder within a stroke's width has moved across the point
};

// Converts planar texture coordinates to those of a lens-matched buffer: the inverse of `get_planar_uv`.
// `lens` is an element of `history_lenses`.
vec2 warp_uv(vec2 planar_uv, mat4x2 lens) {
    vec2 tangent = planar_uv * lens[0] + lens[1];
    return tangent * inversesqrt(1.0 + history_lens_warp * tangent * tangent) * lens[2] + lens[3];
}

HistorySample reproject_point(mat4x3 history_from_view, vec3 params, mat4x2 lens, vec4 point) {
    vec3 projected = history_from_view * point;
    float inverse_depth = 1.0 / max(projected.z, 1e-3);  // behind the buffer's camera, u and v are far out of range
    vec3 coords = vec3(warp_uv(projected.xy * inverse_depth, lens), params.x);
    vec2 margin = min(coords.xy, 1.0 - coords.xy) / FEATHER;
    vec3 depth_gap = max(textureLod(occluder_depth, coords, 0.0).rgb - point.w * inverse_depth, 0.0);
    vec3 fill_point = projected + depth_gap.z * history_from_view[3];
    vec3 full_ghost_px = clamp(
        depth_gap.z * params.zzy * FULL_GHOST_PARALLAX.xyy, MIN_FULL_GHOST_PX.xyy, MAX_FULL_GHOST_PX.xyy);
    vec3 ghost = smoothstep(GHOST_START_PX.xyy, full_ghost_px, depth_gap.xyy * params.zzy);
    float border_margin = min(margin.x, margin.y);
    float visibility = clamp(border_margin, 0.0, 1.0) * (1.0 - ghost.x) * (1.0 - ghost.z);
    vec2 fill_uv = warp_uv(fill_point.xy / max(fill_point.z, 1e-3), lens);
    return HistorySample(coords, fill_uv, border_margin, is_stabilised ? visibility : 0.0, ghost.x,
        1.0 - ghost.y, depth_gap.z * params.y);
}

#if BLUR_EDGES
uniform sampler2DArray local_colour_range;  // from local_colour_range.comp
// The gain ramps up over this range of contrast, which leaves the net's checkerboard artefacts unsharpened.
const vec2 SHARPENING_CONTRAST = vec2(0.04, 0.16);

// The history has a lower resolution than the eye, but the gradient of a smooth edge gives the exact position of a
// sharp one.
vec4 sharpen_edge(vec4 styled, vec4 colour_range) {
    vec3 deviation = styled.rgb - colour_range.rgb;
    float max_gain = history_params[2 * history_index].w;
    float gain = max_gain * smoothstep(SHARPENING_CONTRAST.x, SHARPENING_CONTRAST.y, colour_range.a);
    // Squared: 0 at the edge, and 1 on either side of it.
    float edge_position = min(dot(deviation, deviation) / (colour_range.a * colour_range.a + 1e-4), 1.0);
    float normalisation = inversesqrt(1.0 + gain * (2.0 + gain) * edge_position);
    return max_gain > 0.0 ? vec4(colour_range.rgb + deviation * (1.0 + gain) * normalisation, styled.a) : styled;
}

vec4 sample_colour(vec3 coords) {
    vec4 styled = sample_bicubic(current_colour, coords, history_size);
    return sharpen_edge(styled, textureLod(local_colour_range, coords, 0.0));
}
#else
#define sample_colour(coords) sample_bicubic(current_colour, coords, history_size)
#endif

float get_border_distance_px(vec3 coords) {
    vec2 distance_px = min(coords.xy, 1.0 - coords.xy) * history_size;
    return min(distance_px.x, distance_px.y);
}

// Further outputs of `sample_history`.
float hole_fill_weight;  // the fraction of the colour that was taken from another point
float disocclusion;  // the fraction that neither buffer shows reliably
float is_outside_history;  // 1 if the point is outside both buffers, else 0
float border_distance_px;  // the distance inside the buffers' borders
float occluder_parallax_px;  // see HistorySample
bool is_unstyled;  // the net has never given a finite value for the point

#if IMAGE_FLOW
// A flat video has one buffer and no depth. The flow's confidence covers disocclusions and the borders.
vec4 sample_history(vec4 point, float surface_id, float weight) {
    vec4 flow = textureLod(flow_field, vec3(point.xy, 0.0), 0.0);
    vec3 coords = vec3(point.xy + flow.xy, history_params[0].x);
    is_outside_history = float(get_border_distance_px(coords) < 0.0);
    hole_fill_weight = disocclusion = max(flow.w, is_outside_history);
    vec4 styled = sample_colour(coords);
    is_unstyled = styled.a < 0.5;
    return clamp(styled, 0.0, 1.0);
}
#else
// `point` is (u, v, 1, inverse depth) in the current view. If `weight` is 0, the caller ignores the result.
vec4 sample_history(vec4 point, float surface_id, float weight) {
    int transform_index = unpack_transform_index(surface_id);
    // Loops with early exits replace branches, since a software renderer may execute both sides of a branch.
    HistorySample left;
    HistorySample right;
    vec2 flow_error = vec2(0.0);
    for (int eye = 0; eye < 2; eye++) {
#if MIXED
        mat4x3 history_from_view = history_from_image[2 * (MAX_TRANSFORM_GROUPS * history_index + transform_index) + eye];
        vec4 params = history_params[2 * history_index + eye];
        mat4x2 lens = history_lenses[2 * history_index + eye];
#else
        mat4x3 history_from_view = eye == 0 ? history_from_image[0] : history_from_image[1];
        if (transform_index != 0) history_from_view = history_from_image[2 * transform_index + eye];
        vec4 params = eye == 0 ? history_params[0] : history_params[1];
        mat4x2 lens = eye == 0 ? history_lenses[0] : history_lenses[1];
#endif
        vec4 history_point = point;
#if HAS_MOTION
        if (is_skinned(surface_id)) {
            params = skinned_history_params[2 * history_index + eye];
            lens = skinned_history_lenses[2 * history_index + eye];
            vec3 world_point = (world_from_view * point).xyz / point.w;
            int history_slot = motion_slots[history_index][eye];
            vec3 displacement = compute_skinned_offset(surface_id, world_point, pose_slot, history_slot);
            history_point.xyz += mat3(view_from_world) * displacement * point.w;
        }
        if (motion_kind == MOTION_EQUIRECT_FLOW) {
            vec3 ray = mat3(world_from_view) * point.xyz;
            vec2 flow_uv = direction_to_angles(ray) / vec2(TAU, 0.5 * TAU) + 0.5;
            vec4 flow = textureLod(flow_field, vec3(flow_uv, motion_slots[history_index][eye]), 0.0);
            history_point.xyz += mat3(view_from_world) * flow.xyz * length(ray);
            flow_error = vec2(eye == 0 ? flow.w : flow_error.x, flow.w);
        }
#endif
        right = reproject_point(history_from_view, params.xyz, lens, history_point);
        if (eye == 0) left = right;
        if (left.visibility * left.outline_free * weight == weight) break;
    }
    vec3 weights;
    weights.x = left.visibility * (1.0 - right.visibility * max(right.outline_free - left.outline_free, 0.0));
    weights.y = (1.0 - weights.x) * right.visibility;
    weights.z = 1.0 - weights.x - weights.y;

    // Hole filling: a point that neither buffer shows takes the colour next to its occluder, at the occluder's depth.
    // An outline thus stays on its object, and a disoccluded region gets its neighbours' strokes.
    float right_advantage = is_stabilised
        ? clamp(right.border_margin, -9.0, 0.0) - clamp(left.border_margin, -9.0, 0.0)
        : 0.0;
    HistorySample fallback = (right_advantage == 0.0 ? current_eye == 1 : right_advantage > 0.0) ? right : left;
    is_outside_history = float(fallback.border_margin < 0.0);
    disocclusion = weights.z + dot(weights.xy, flow_error);
    occluder_parallax_px = dot(weights.xy, vec2(left.occluder_parallax_px, right.occluder_parallax_px));
    vec2 border_distances_px = vec2(get_border_distance_px(left.coords), get_border_distance_px(right.coords));
    border_distance_px = dot(weights.xy, border_distances_px);
    float fill_distance_px = length((fallback.fill_uv - fallback.coords.xy) * history_size);
    hole_fill_weight = weights.z * max(is_outside_history, min(fill_distance_px, 1.0));
    hole_fill_weight += dot(weights.xy, flow_error);
#if MIXED
    // Round-robin styles can lag a fast rotation by more than their margin. Mirroring avoids clamping streaks.
    fallback.fill_uv = 1.0 - abs(1.0 - abs(fallback.fill_uv));
#endif

    // A sharp fill would repeat the strokes beside it like a comb, so it is blurred along the parallax.
#if BLUR_EDGES
    float blur_px = min(fill_distance_px, MAX_FILL_BLUR_PX) * fallback.occlusion * (1.0 - is_outside_history);
#else
    const float blur_px = 0.0;
#endif
    float fill_tap_count = 1.0 + floor(blur_px / FILL_TAP_SPACING_PX);
    vec2 fill_step = (fallback.fill_uv - fallback.coords.xy) * FILL_TAP_SPACING_PX / max(fill_distance_px, 1.0);

    vec4 styled = vec4(0.0);
    do {
        vec3 selector = weights.x > 0.0 ? vec3(1, 0, 0) : weights.y > 0.0 ? vec3(0, 1, 0) : vec3(0, 0, 1);
        vec3 coords = mat3(left.coords, right.coords, vec3(fallback.fill_uv, fallback.coords.z)) * selector;
        vec3 tap_weights = selector * vec3(weights.xy, weights.z / fill_tap_count);
        styled += dot(tap_weights, vec3(1.0)) * sample_colour(coords);
        weights -= tap_weights;
        fallback.fill_uv += selector.z * fill_step;
        fill_tap_count -= selector.z;
    } while (weights.x + weights.y + weights.z * fill_tap_count > 0.0);
    is_unstyled = styled.a < 0.5;
    return clamp(styled, 0.0, 1.0);
}
#endif

void count_history_coverage() {
    if (is_unstyled) atomicAdd(unstyled_count, 1u);
    else if (hole_fill_weight > 0.5) atomicAdd(filled_count, 1u);
}
