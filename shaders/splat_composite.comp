// Composites blended splats over the generated sky and ground, into one layer of the views of splat_views.glsl.
// In:  `splat_colour`, premultiplied and sRGB-encoded; with `has_depth`, the proxy mesh's reversed depth.
// Out: sRGB-encoded colour, and the inverse depth of the nearest proxy surface nearby as alpha.
#include "transfer_functions.glsl"
#include "sky.glsl"

uniform sampler2D splat_colour;
uniform sampler2D proxy_depth;
layout(rgba16f) writeonly uniform image2DArray views;

uniform int layer;
uniform vec2 drawn_size;  // of the part of `splat_colour` that holds the view
uniform bool has_depth;
uniform mat4 world_from_image;
uniform vec3 towards_sun;
uniform vec3 ground_colour;  // sRGB-encoded
uniform vec4 enclosure_colour;  // sRGB-encoded; if w is 1, it replaces the sky and the ground

// A scanned surface is rarely quite opaque. Over this range of opacity, its own colour replaces the background.
const vec2 SURFACE_OPACITY = vec2(0.5, 0.85);
const float HAZE_DISTANCE_M = 60.0;
const float DILATION_RADIUS = 0.005;  // as a fraction of the view

// Splats reach past their proxy's silhouette. That fringe must count as occluded, or it would stay on the background.
float get_dilated_depth(vec2 uv) {
    float depth = textureLod(proxy_depth, uv, 0.0).r;
    vec2 offset = vec2(DILATION_RADIUS, 0.0);
    for (int n = 0; n < 8; n++, offset = sqrt(0.5) * vec2(offset.x - offset.y, offset.x + offset.y))
        depth = max(depth, textureLod(proxy_depth, uv + offset, 0.0).r);
    return depth;
}

vec3 get_background(vec3 direction) {
    if (enclosure_colour.w > 0.0) return enclosure_colour.rgb;
    if (direction.y >= 0.0) return encode_srgb(compute_sky_colour(direction, towards_sun));
    vec3 eye = world_from_image[3].xyz;
    float distance_m = max(eye.y, 0.1) / -direction.y;
    vec2 position = eye.xz + distance_m * direction.xz;
    // Mottling gives the eyes something to converge on. It fades before it would alias.
    float mottling = compute_cloud_density(0.9 * position) + 0.6 * compute_cloud_density(5.3 * position.yx);
    vec3 ground = ground_colour * (1.0 + 0.06 * mottling / (1.0 + 0.03 * distance_m * distance_m));
    return mix(encode_srgb(HAZE), ground, HAZE_DISTANCE_M / (HAZE_DISTANCE_M + distance_m));
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = textureSize(splat_colour, 0);
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec4 splats = textureLod(splat_colour, min(uv * drawn_size, drawn_size - 0.5) / vec2(size), 0.0);
    vec3 background = splats.rgb / max(splats.a, 1e-4);
    float surface_weight = smoothstep(SURFACE_OPACITY.x, SURFACE_OPACITY.y, splats.a);
    if (surface_weight < 1.0) {
        vec3 ray = (world_from_image * vec4(uv, 1.0, 0.0)).xyz;
        background = mix(get_background(normalize(ray)), background, surface_weight);
    }
    float inverse_depth = has_depth ? get_dilated_depth(uv) / NEAR_M : 0.0;
    imageStore(views, ivec3(texel, layer), vec4(min(splats.rgb + (1.0 - splats.a) * background, 1.0), inverse_depth));
}
