// Style mask pass: each style's weight on the surfaces in a view, from the brush strokes or from a style transition.
// In:  the multisampled depth and surface ids; the dab grid of viewer/brush/dab_grid.py.
// Out: for each cell of a few pixels, the linear weights of the eight histories in two array layers, and the inverse
//      depth at which they were evaluated; and a flag for each visible stroke style.
#include "style_channels.glsl"
#include "skinned_vertices.glsl"
#include "transfer_functions.glsl"

uniform sampler2DMS surface_id_samples;
uniform sampler2DMS depth_samples;
layout(rgba8) writeonly uniform image2DArray style_mask;
layout(r32f) writeonly uniform image2D mask_inverse_depth;
layout(r32f) writeonly uniform image2D visible_styles;  // by style index, in rows of 64

layout(std430) readonly buffer SkinGroups { int skin_groups[]; };  // by object id
layout(std430) readonly buffer StyleHistories { int style_history_indices[]; };
layout(std430) readonly buffer Heads { int heads[]; };
// Textures, which a software renderer reads faster than storage blocks.
uniform isamplerBuffer links;  // a dab index, and the previous link
uniform samplerBuffer dabs;  // start and radius; end and surface id; normal and skin group

uniform mat4 rest_from_image[MAX_TRANSFORM_GROUPS];
uniform int pose_slot;
uniform bool use_strokes;
uniform int first_link;  // links with a lower index have been cleared
uniform int level_mask;  // one bit for each grid level that has a dab
uniform vec4 transition_sphere;  // origin and radius, in metres
uniform ivec2 transition_history_indices;  // inside the sphere, and outside it

const float FEATHER = 0.25;  // of a dab's radius
const float MIN_VISIBLE_WEIGHT = 0.03;
const vec2 FACING_FADE = vec2(-0.35, -0.15);  // the cosine between surface and dab normals at weights 0 and 1
vec4 low = vec4(0.0);
vec4 high = vec4(0.0);

// The change in depth per pixel along `axis`, from the neighbour that is more likely on the same surface.
float get_depth_slope(ivec2 pixel, ivec2 axis, float depth) {
    ivec2 last_pixel = textureSize(depth_samples) - 1;
    float forward_slope = texelFetch(depth_samples, min(pixel + axis, last_pixel), 0).r - depth;
    float backward_slope = depth - texelFetch(depth_samples, max(pixel - axis, 0), 0).r;
    bool use_forward = any(lessThan(pixel - axis, ivec2(0)))
        || (abs(forward_slope) < abs(backward_slope) && all(lessThanEqual(pixel + axis, last_pixel)));
    return use_forward ? forward_slope : backward_slope;
}

// The rest-space normal of the visible side of the surface at `pixel`. `point` is its position before skinning is
// undone.
vec3 get_surface_normal(ivec2 pixel, float depth, float surface_id, vec3 point) {
    mat4 from_image = rest_from_image[0];
    if (unpack_transform_index(surface_id) != 0) from_image = rest_from_image[unpack_transform_index(surface_id)];
    vec3 normal;
    if (is_skinned(surface_id)) {
        ivec3 vertex_indices = fetch_triangle(surface_id).xyz;
        mat3 posed = fetch_corners(vertex_indices, pose_slot);
        mat3 rest = fetch_corners(vertex_indices, 0);
        float side = sign(dot(cross(posed[1] - posed[0], posed[2] - posed[0]), from_image[3].xyz - point));
        normal = side * cross(rest[1] - rest[0], rest[2] - rest[0]);
    } else {
        vec2 pixel_size = 1.0 / vec2(textureSize(depth_samples));
        vec4 right = from_image * vec4(pixel_size.x, 0.0, 0.0, get_depth_slope(pixel, ivec2(1, 0), depth) / NEAR_M);
        vec4 up = from_image * vec4(0.0, pixel_size.y, 0.0, get_depth_slope(pixel, ivec2(0, 1), depth) / NEAR_M);
        normal = cross(right.xyz - point * right.w, up.xyz - point * up.w);
    }
    return normal * inversesqrt(max(dot(normal, normal), 1e-36));
}

// Composites the dabs in the cell of `point` on every level, newest first, until older ones are fully covered.
void gather_strokes(vec3 point, vec3 normal, int transform_index, int skin_group) {
    ivec4 fine = ivec4(0);
    ivec4 coarse = ivec4(0);
    float cell_m = FINEST_CELL_M;
    for (int level = 0; level < 8; level++, cell_m *= CELL_GROWTH) {
        uvec3 cell = uvec3(ivec3(floor(point / cell_m))) * uvec3(PRIME_X, PRIME_Y, PRIME_Z);
        uint bucket = (cell.x ^ cell.y ^ cell.z ^ uint(PRIME_W * (8 * transform_index + level))) % uint(BUCKETS);
        if ((level_mask >> level & 1) == 0) continue;
        if (level < 4) fine[level] = heads[bucket];
        else coarse[level - 4] = heads[bucket];
    }
    float transmittance = 1.0;
    float max_weight = 0.0;
    int dominant_style = 0;  // 0 is the eraser
    while (transmittance > 0.004) {
        ivec4 max_links = max(fine, coarse);
        int newest = max(max(max_links.x, max_links.y), max(max_links.z, max_links.w));
        if (newest < first_link) break;
        ivec2 link = texelFetch(links, newest).xy;
        fine = mix(fine, link.yyyy, equal(fine, ivec4(newest)));
        coarse = mix(coarse, link.yyyy, equal(coarse, ivec4(newest)));
        vec4 start = texelFetch(dabs, 3 * link.x);
        vec4 end = texelFetch(dabs, 3 * link.x + 1);
        vec3 segment = end.xyz - start.xyz;
        vec3 offset = point - start.xyz;
        float t = clamp(dot(offset, segment) / max(dot(segment, segment), 1e-12), 0.0, 1.0);
        float radial_distance = length(offset - segment * t) / start.w;
        if (radial_distance < 1.0 && unpack_transform_index(end.w) == transform_index) {
            vec4 dab_surface = texelFetch(dabs, 3 * link.x + 2);
            float facing = smoothstep(FACING_FADE.x, FACING_FADE.y, dot(normal, dab_surface.xyz));
            float weight = int(dab_surface.w) == skin_group
                ? transmittance * facing * (1.0 - smoothstep(1.0 - FEATHER, 1.0, radial_distance))
                : 0.0;
            int style = unpack_object_id(end.w);
            add_style_weight(style_history_indices[style], weight, low, high);
            if (weight > max(max_weight, MIN_VISIBLE_WEIGHT) && style != 0) {
                max_weight = weight;
                dominant_style = style;
            }
            transmittance -= weight;
        }
    }
    if (dominant_style != 0) imageStore(visible_styles, ivec2(dominant_style & 63, dominant_style >> 6), vec4(1.0));
}

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    ivec2 cell_count = imageSize(mask_inverse_depth);
    ivec2 size = textureSize(depth_samples);
    if (any(greaterThanEqual(cell, cell_count))) return;
    vec2 cell_px = vec2(size) / vec2(cell_count);
    vec2 sample_px = (vec2(cell) + 0.5) * cell_px;
    vec2 centre_px = sample_px;
    vec2 tap_offset = vec2(0.42, 0.21);
    float depth = texelFetch(depth_samples, ivec2(sample_px), 0).r;
    // At a silhouette, cells alternate between foreground and background in a checkerboard, so thin objects get cells
    // too.
    float depth_sign = ((cell.x ^ cell.y) & 1) == 0 ? 1.0 : -1.0;
    for (int n = 0; n < 4; n++, tap_offset = vec2(-tap_offset.y, tap_offset.x)) {
        vec2 tap_px = centre_px + tap_offset * cell_px;
        float tap_depth = texelFetch(depth_samples, ivec2(tap_px), 0).r;
        if (depth == 1.0 || (tap_depth < 1.0 && depth_sign * (tap_depth - depth) > 0.04 * min(tap_depth, depth))) {
            depth = tap_depth;
            sample_px = tap_px;
        }
    }
    imageStore(mask_inverse_depth, cell, vec4(depth / NEAR_M));

    float surface_id = depth > 0.0 ? texelFetch(surface_id_samples, ivec2(sample_px), 0).r : 0.0;
    int transform_index = unpack_transform_index(surface_id);
    vec4 image_point = vec4((floor(sample_px) + 0.5) / vec2(size), 1.0, depth / NEAR_M);
    vec4 rest = rest_from_image[0] * image_point;
    if (transform_index != 0 && use_strokes) rest = rest_from_image[transform_index] * image_point;
    // A stereo image has an estimated depth, but it is too unreliable to anchor strokes.
    vec3 point = surface_id != 0.0
        ? rest.xyz / rest.w
        : SKY_M * normalize(rest.xyz - vec3(0.0, PANORAMA_EYE_HEIGHT_M, 0.0) * rest.w);
    if (use_strokes && level_mask != 0 && depth < 1.0) {
        vec3 normal = surface_id != 0.0 ? get_surface_normal(ivec2(sample_px), depth, surface_id, point) : vec3(0.0);
        int skin_group = 0;
        if (is_skinned(surface_id)) {
            point += compute_skinned_offset(surface_id, point, pose_slot, 0);
            skin_group = skin_groups[fetch_triangle(surface_id).w];
        }
        gather_strokes(point, normal, transform_index, skin_group);
    }
    if (!use_strokes) {
        vec3 offset = point - transition_sphere.xyz;
        float radial_distance = min(length(offset), SKY_M)
            * compute_edge_noise(offset * inversesqrt(length(offset) + 1e-4));
        float outer_weight = smoothstep(0.9 * transition_sphere.w, transition_sphere.w + 1e-4, radial_distance);
        add_style_weight(transition_history_indices.x, 1.0 - outer_weight, low, high);
        add_style_weight(transition_history_indices.y, outer_weight, low, high);
    }
    imageStore(style_mask, ivec3(cell, 0), low);
    imageStore(style_mask, ivec3(cell, 1), high);
}
