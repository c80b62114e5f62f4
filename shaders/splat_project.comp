// Projects a slice of the sorted splats to ellipses (Zwicker et al., 2001), and culls those that cannot be seen.
// In:  the splats, in the layout of `pack_splats` in viewer/render/splat_pass.py, and their order.
// Out: a quad for each visible splat, at its index in the slice; and its bit in `visible_masks`, which starts cleared.
#include "splat_quads.glsl"

struct Splat {
    vec3 position;
    uint colour;  // 10 bits for each channel, from 0 to MAX_COLOUR
    uvec2 scales_and_opacity;  // four halves: the scales' logarithms, then the opacity
    uvec2 rotation;  // four signed 16-bit fractions: x, y, z, w
};

layout(std430) readonly buffer Splats { Splat splats[]; };
layout(std430) readonly buffer Order { uint order[]; };
layout(std430) writeonly buffer Quads { Quad quads[]; };
layout(std430) buffer VisibleMasks { uint visible_masks[]; };

uniform uint first_index;
uniform uint splat_count;  // in the slice
uniform mat4 eye_from_world;
uniform vec4 tangents;  // left, right, bottom, top
uniform vec2 size_px;
uniform bool is_antialiased;

const float LOW_PASS_VARIANCE_PX = 0.3;
const float MIN_DEPTH_M = 0.05;
const float MAX_DEVIATION_PX = 16384.0;
const float JACOBIAN_MARGIN = 0.15;  // of the view; beyond it, the linearised projection would stretch splats across it
// Floaters fade out between these distances from the eye: in metres, and in their own standard deviations.
const vec2 FADE_DISTANCE_M = vec2(0.1, 0.25);
const vec2 FADE_DISTANCE_DEVIATIONS = vec2(2.0, 4.0);

mat3 get_rotation_matrix(vec4 quaternion) {
    vec3 v = quaternion.xyz;
    float w = quaternion.w;
    mat3 cross_product = mat3(0.0, v.z, -v.y, -v.z, 0.0, v.x, v.y, -v.x, 0.0);
    return mat3(w * w - dot(v, v)) + 2.0 * outerProduct(v, v) + 2.0 * w * cross_product;
}

void main() {
    uint index = gl_GlobalInvocationID.y * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;  // the dispatch is one workgroup wide
    if (index >= splat_count) return;
    Splat splat = splats[order[first_index + index]];
    vec3 centre = (eye_from_world * vec4(splat.position, 1.0)).xyz;
    float depth = -centre.z;
    if (depth < MIN_DEPTH_M) return;

    vec4 values = vec4(unpackHalf2x16(splat.scales_and_opacity.x), unpackHalf2x16(splat.scales_and_opacity.y));
    vec3 scales = exp(values.xyz);
    vec4 quaternion = normalize(vec4(unpackSnorm2x16(splat.rotation.x), unpackSnorm2x16(splat.rotation.y)));
    mat3 eye_from_splat = mat3(eye_from_world) * get_rotation_matrix(quaternion);
    float opacity = values.w * smoothstep(FADE_DISTANCE_M.x, FADE_DISTANCE_M.y, length(centre))
        * smoothstep(FADE_DISTANCE_DEVIATIONS.x, FADE_DISTANCE_DEVIATIONS.y, length(centre * eye_from_splat / scales));

    vec2 span = tangents.yw - tangents.xz;
    vec2 tangent = centre.xy / depth;
    vec2 clamped = clamp(tangent, tangents.xz - JACOBIAN_MARGIN * span, tangents.yw + JACOBIAN_MARGIN * span);
    vec2 pixels_per_m = size_px / (span * depth);
    vec3 x_row = pixels_per_m.x * scales * (vec3(1.0, 0.0, clamped.x) * eye_from_splat);
    vec3 y_row = pixels_per_m.y * scales * (vec3(0.0, 1.0, clamped.y) * eye_from_splat);
    vec2 variances = vec2(dot(x_row, x_row), dot(y_row, y_row));
    float covariance = dot(x_row, y_row);
    vec3 row_normal = cross(x_row, y_row);  // gives the determinant without cancellation, which a thin splat needs
    float sharp_determinant = dot(row_normal, row_normal);
    float determinant_px = sharp_determinant + LOW_PASS_VARIANCE_PX * (variances.x + variances.y + LOW_PASS_VARIANCE_PX);
    variances += LOW_PASS_VARIANCE_PX;
    if (is_antialiased) opacity *= sqrt(sharp_determinant / determinant_px);
    if (!(opacity > MIN_ALPHA)) return;

    vec2 centre_ndc = 2.0 * (tangent - tangents.xz) / span - 1.0;
    if (any(greaterThan(abs(centre_ndc), 1.0 + 2.0 * get_cutoff_radius(opacity) * sqrt(variances) / size_px))) return;

    float half_difference = 0.5 * (variances.x - variances.y);
    float radius = length(vec2(half_difference, covariance));
    float major_variance = 0.5 * (variances.x + variances.y) + radius;
    vec2 direction = half_difference >= 0.0
        ? vec2(half_difference + radius + 1e-12, covariance)
        : vec2(covariance, radius - half_difference);
    direction = normalize(direction);
    vec2 deviations = min(sqrt(vec2(major_variance, determinant_px / major_variance)), MAX_DEVIATION_PX);
    vec3 colour = vec3((uvec3(splat.colour) >> uvec3(0, 10, 20)) & 1023u) * (MAX_COLOUR / 1023.0);
    quads[index] = Quad(
        centre_ndc,
        uvec2(packHalf2x16(deviations.x * direction), packHalf2x16(deviations.y * vec2(-direction.y, direction.x))),
        uvec2(packHalf2x16(colour.rg), packHalf2x16(vec2(colour.b, opacity))));
    atomicOr(visible_masks[index >> 5], 1u << (index & 31u));
}
