// Resolves the periphery of a fully stylized eye with one history lookup for each 2x2 quad of pixels. It lists the
// quads that need resolve.comp: those near the lens's axis, near a silhouette, or not wholly in one history buffer.
// In:  each sample's depth and surface id, and the history buffers of sample_history.glsl.
// Out: `colour`, sRGB-encoded, and `depth_id`, as from resolve.comp; and the list of quads.glsl.
const float SHARPNESS = 0.75;
#include "sample_history.glsl"
#include "quads.glsl"

uniform sampler2DMS surface_id_samples;
uniform sampler2DMS depth_samples;
layout(rgba8) writeonly uniform image2D colour;
layout(rg32f) writeonly uniform image2D depth_id;
uniform vec4 tangents;  // left, right, bottom, top

const float FOVEA_TANGENT = 0.5;  // 27°
const float SILHOUETTE_DEPTH_RATIO = 0.04;

ivec2 get_pixel(ivec2 origin, int index) { return origin + ivec2(index & 1, index >> 1); }

// Returns false, and writes nothing, if the quad needs resolve.comp. `depths` has one sample of each pixel.
bool resolve_quad(ivec2 origin, ivec2 size, vec4 depths) {
    float depth = dot(depths, vec4(0.25));
    vec4 neighbour_depths;
    ivec2 tap_offset = ivec2(5, 3);  // in half pixels; its four rotations surround the quad
    for (int n = 0; n < 4; n++, tap_offset = ivec2(-tap_offset.y, tap_offset.x)) {
        ivec2 neighbour = clamp((2 * origin + 1 + tap_offset) >> 1, ivec2(0), size - 1);
        neighbour_depths[n] = texelFetch(depth_samples, neighbour, n).r;
    }
    vec4 depth_steps = max(abs(depths - depth), abs(neighbour_depths - depth));
    vec2 surface_ids = vec2(
        texelFetch(surface_id_samples, origin, 0).r, texelFetch(surface_id_samples, get_pixel(origin, 3), 3).r);
    if (depth == 0.0) surface_ids = vec2(0.0);  // the sky's are undefined
    int transform_index = unpack_transform_index(surface_ids.x);
    bool is_simple = all(lessThanEqual(depth_steps, vec4(SILHOUETTE_DEPTH_RATIO * depth)))
        && surface_ids.x == surface_ids.y && !is_skinned(surface_ids.x)
        && transform_index != LEFT_HAND_TRANSFORM && transform_index != RIGHT_HAND_TRANSFORM;

    vec4 point = vec4(vec2(origin + 1) / vec2(size), 1.0, depth / NEAR_M);
    mat4x3 history_from_view;
    mat4x2 lens;
    HistorySample centre;
    int eye = 0;
    do {  // a software renderer executes the body of a `for` one extra time
        history_from_view = eye == 0 ? history_from_image[0] : history_from_image[1];
        if (transform_index != 0) history_from_view = history_from_image[2 * transform_index + eye];
        lens = eye == 0 ? history_lenses[0] : history_lenses[1];
        vec4 params = eye == 0 ? history_params[0] : history_params[1];
        centre = reproject_point(history_from_view, params.xyz, lens, point);
    } while (++eye < 2 && centre.visibility == 0.0 && is_simple);
    mat4 colours;
    mat4 colour_ranges;
    for (int n = 0; n < 4; n++) {
        vec2 uv = (vec2(get_pixel(origin, n)) + 0.5) / vec2(size);
        vec3 projected = history_from_view * vec4(uv, 1.0, depths[n] / NEAR_M);
        vec3 coords = vec3(warp_uv(projected.xy / projected.z, lens), centre.coords.z);
        colours[n] = textureLod(current_colour, coords, 0.0);
        colour_ranges[n] = textureLod(local_colour_range, coords, 0.0);
    }
    vec4 mean = colours * vec4(0.25);
    if (!is_simple || centre.visibility * centre.outline_free < 1.0 || mean.a < 1.0) return false;

    for (int n = 0; n < 4; n++) {
        imageStore(colour, get_pixel(origin, n), vec4(sharpen_edge(colours[n], colour_ranges[n]).rgb, 1.0));
        imageStore(depth_id, get_pixel(origin, n), vec4(depths[n] / NEAR_M, surface_ids.x, 0.0, 0.0));
    }
    return true;
}

void main() {
    ivec2 origin = 2 * ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(colour);
    if (any(greaterThanEqual(origin, size))) return;
    float eccentricity = length(mix(tangents.xz, tangents.yw, vec2(origin + 1) / vec2(size)));
    bool is_resolved = false;
    if (eccentricity > FOVEA_TANGENT && all(lessThan(origin + 1, size))) {
        vec4 depths;  // these four samples are symmetric about the quad's centre
        for (int n = 0; n < 4; n++) depths[n] = texelFetch(depth_samples, get_pixel(origin, n), n).r;
        if (depths == vec4(1.0)) {  // hidden by the visibility mask
            for (int n = 0; n < 4; n++) {
                imageStore(colour, get_pixel(origin, n), vec4(0.0));
                imageStore(depth_id, get_pixel(origin, n), vec4(0.0));
            }
            return;
        }
        is_resolved = resolve_quad(origin, size, depths);
    }
    if (is_resolved) return;
    uint index = atomicAdd(quad_count, 1u);
    quads[index] = uint(origin.x | origin.y << 16);
    if (index % QUADS_PER_GROUP == 0u) atomicAdd(quad_group_count_x, 1u);
}
