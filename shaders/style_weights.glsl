// The weight of each style at a surface point: from its object's style override, else the style mask, else the selected
// style.
// In:  the resources and uniforms below, from `Compositor` in viewer/stylize/compositor.py.
// Out: linear weights, packed as in style_channels.glsl.
#include "style_channels.glsl"
#define MASKED 2
const int SELECTED_STYLE_INDEX = -2;  // as in viewer/stylize/style_assignment.py

// By object id: a history index, -1 for no style, or SELECTED_STYLE_INDEX if it has no override.
layout(std430) readonly buffer ObjectHistories { int object_history_indices[]; };
uniform sampler2DArray style_mask;  // from style_mask.comp
uniform sampler2D mask_inverse_depth;
uniform bool has_overrides;
uniform bool has_high_weights;  // more than four histories, so the mask's second layer is in use
uniform int selected_history_index;

// Returns the sum of the weights. `point` is (u, v, 1, inverse depth).
float get_style_weights(float surface_id, vec4 point, out vec4 low, out vec4 high) {
    int override_index = SELECTED_STYLE_INDEX;
    if (has_overrides) {
        int object_id = is_skinned(surface_id) ? fetch_triangle(surface_id).w : unpack_object_id(surface_id);
        override_index = object_history_indices[object_id];
    }
    low = high = vec4(0.0);
#if MIXED == MASKED
    {
        // Bilateral upsampling: at a silhouette, only the cell that is closest in depth is used.
        vec2 size = vec2(textureSize(mask_inverse_depth, 0));
        vec2 corner = floor(point.xy * size - 0.5);
        vec2 uv = point.xy;
        vec2 fraction = uv * size - 0.5 - corner;
        vec4 depth_errors = textureGather(mask_inverse_depth, (corner + 1.0) / size, 0) - point.w;
        vec2 column_errors = mix(depth_errors.wz, depth_errors.xy, fraction.y);
        if (abs(mix(column_errors.x, column_errors.y, fraction.x)) > 0.01 * point.w) {
            depth_errors = abs(depth_errors);
            bool use_upper = min(depth_errors.x, depth_errors.y) < min(depth_errors.w, depth_errors.z);
            bool use_right = use_upper ? depth_errors.y < depth_errors.x : depth_errors.z < depth_errors.w;
            uv = (corner + 0.5 + vec2(use_right, use_upper)) / size;
        }
        low = textureLod(style_mask, vec3(uv, 0.0), 0.0);
        if (has_high_weights) high = textureLod(style_mask, vec3(uv, 1.0), 0.0);
    }
#endif
    if (override_index != SELECTED_STYLE_INDEX || MIXED != MASKED) {
        low = high = vec4(0.0);
        int index = override_index == SELECTED_STYLE_INDEX ? selected_history_index : override_index;
        add_style_weight(index, 1.0, low, high);
    }
    float sum = dot(low + high, vec4(1.0));
    if (sum < 0.97) return sum;
    low /= sum;  // the mask's quantisation must leave no unstyled remainder
    high /= sum;
    return 1.0;
}
