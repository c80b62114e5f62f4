// Scale pass: converts a source G-buffer to a net's input tensor.
// In:  `colour` (sRGB-encoded, 0..1) and `depth_id` at the net's resolution; for a recurrent net, the history.
// Out: the tensor, in the net's range and channel order, top row first, with shape cues and grain added, and
//      reflection-padded on the right and at the bottom.
uniform sampler2D colour;
uniform sampler2D depth_id;
uniform sampler2D reprojected_history;  // sRGB-encoded; alpha is the confidence

#if HAS_EFFECTS
uniform float shape_cues;
uniform float grain;  // standard deviation, as a fraction of the range
#else
const float shape_cues = 0.0, grain = 0.0;  // a software renderer also executes a branch that is not taken
#endif
uniform bool has_history;
uniform float grain_cell_radians;
uniform int pose_slot;
uniform mat4 rest_from_image[MAX_TRANSFORM_GROUPS];

#include "lens_warp.glsl"
#include "tensor.glsl"
#include "grain.glsl"
#include "skinned_vertices.glsl"
#include "shape_cues.glsl"

void compute_net_input(ivec2 pixel, out float values[CHANNELS]) {
    ivec2 size = textureSize(colour, 0);
    ivec2 mirrored = max(min(pixel, 2 * size - 2 - pixel), 0);
    ivec2 texel = ivec2(mirrored.x, size.y - 1 - mirrored.y);
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec2 texel_depth_id = texelFetch(depth_id, texel, 0).rg;
    vec3 rgb = texelFetch(colour, texel, 0).rgb;
    if (shape_cues > 0.0) rgb = clamp(mix(rgb, apply_shape_cues(rgb, uv), shape_cues), 0.0, 1.0);
    if (grain > 0.0) {
        vec4 point = vec4(get_planar_uv(uv), 1.0, texel_depth_id.x);
        vec4 rest_point = rest_from_image[0] * point;
        float surface_id = texel_depth_id.y;
        int transform_index = unpack_transform_index(surface_id);
        if (transform_index != 0) rest_point = rest_from_image[transform_index] * point;
        if (is_skinned(surface_id))
            rest_point.xyz += rest_point.w
                * compute_skinned_offset(surface_id, rest_point.xyz / rest_point.w, pose_slot, 0);
        float distance_m = length(vec3(get_tangent(uv), 1.0)) / max(texel_depth_id.x, 1e-9);
        rgb = clamp(rgb + grain * compute_grain(rest_point, distance_m, grain_cell_radians), 0.0, 1.0);
    }
    vec3 encoded = encode_net_input(rgb);
    for (int n = 0; n < 3; n++) values[n] = encoded[n];
#if CHANNELS > 3
    vec4 history = has_history ? texelFetch(reprojected_history, texel, 0) : vec4(0.0);
    vec4 residual = history.a * vec4(encode_net_input(history.rgb) - encoded, range.y - range.x);
    for (int n = 0; n < 4; n++) values[3 + n] = residual[n];
#endif
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy) * ivec2(2, 1);
    if (any(greaterThanEqual(pixel, tensor_size))) return;
    float first[CHANNELS];
    float second[CHANNELS];
    compute_net_input(pixel, first);
    compute_net_input(pixel + ivec2(1, 0), second);
    write_pixel_pair(pixel, first, second);
}
