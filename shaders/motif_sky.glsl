// Finds the sky in a source G-buffer, and samples the painting's sky dome.
// In:  `colour` (sRGB-encoded) and `depth_id`; `sky_motifs`, the `sky` of `MotifTextures` in viewer/motifs/textures.py.
#include "lens_warp.glsl"

uniform sampler2D colour;
uniform sampler2D depth_id;
uniform sampler2D sky_motifs;
uniform mat4 world_from_image;
uniform ivec2 sky_mesh_ids;  // the first and the last object id of the scene's sky meshes
uniform float image_horizon;  // in a flat image: its height, from 0 at the bottom to 1
uniform float focal_px;
uniform float motif_strength;

const int SKY_BY_GEOMETRY = 0;
const int SKY_IN_PANORAMA = 1;
const int SKY_IN_FLAT_IMAGE = 2;
const int SKY_IN_EQUIRECT_IMAGE = 3;
const int SKY_NONE = 4;
#if GRADE_ONLY
const int sky_detection = SKY_NONE;
#else
uniform int sky_detection;  // a `SkyDetection`
#endif
const vec3 LUMA = vec3(0.3, 0.59, 0.11);
const vec3 SKY_CENTRE = vec3(0.0, 1.6, 0.0);
const float FLAT_IMAGE_SKY_WIDTH_RAD = 1.9;
const float PI = 3.14159265;
const float EQUIRECT_WIDTH_RAD = 2.0 * PI * 34.0 / 32.0;  // with the margins of viewer/stylize/equirect_stylizer.py

float get_longer_side_px() { return float(max(textureSize(colour, 0).x, textureSize(colour, 0).y)); }

// A sky with finite depth is projected from a fixed point, so that both eyes see the same colour on it.
vec3 get_sky_direction(vec2 uv, float inverse_depth) {
    if (sky_detection == SKY_IN_FLAT_IMAGE) {
        vec2 size = vec2(textureSize(colour, 0));
        vec2 mercator = (uv - vec2(0.5, image_horizon)) * size * FLAT_IMAGE_SKY_WIDTH_RAD / get_longer_side_px();
        return normalize(vec3(sin(mercator.x), sinh(mercator.y), -cos(mercator.x)));
    }
    if (sky_detection == SKY_IN_EQUIRECT_IMAGE) {
        vec2 angles = (uv - 0.5) * vec2(EQUIRECT_WIDTH_RAD, PI);
        return vec3(sin(angles.x) * cos(angles.y), sin(angles.y), -cos(angles.x) * cos(angles.y));
    }
    vec4 point = world_from_image * vec4(get_planar_uv(uv), 1.0, inverse_depth);
    return normalize(point.xyz - point.w * SKY_CENTRE);
}

// Below the dome's lowest elevation, it is mirrored.
vec3 sample_sky_motifs(vec3 direction) {
    const float MAX_RADIUS = 0.99 * SKY_EXTENT;
    vec2 point = direction.xz / max(1.0 + direction.y, 1e-6);
    point *= min(MAX_RADIUS * MAX_RADIUS / max(dot(point, point), 1e-6), 1.0);
    // Detail finer than the net's pixels would alias, and differently in each eye.
    float pixels_per_radian = focal_px;
    if (sky_detection == SKY_IN_FLAT_IMAGE) pixels_per_radian = get_longer_side_px() / FLAT_IMAGE_SKY_WIDTH_RAD;
    if (sky_detection == SKY_IN_EQUIRECT_IMAGE) pixels_per_radian = get_longer_side_px() / EQUIRECT_WIDTH_RAD;
    float texels_per_radian = float(textureSize(sky_motifs, 0).x) * (1.0 + dot(point, point)) / (4.0 * SKY_EXTENT);
    return textureLod(sky_motifs, 0.5 + 0.5 / SKY_EXTENT * point, log2(texels_per_radian / pixels_per_radian) + 0.3).rgb;
}

// From 0 to 1. A photo has no sky flag, so there it is whatever has a sky's colour and lies above the horizon.
float get_sky_weight(vec2 uv) {
    ivec2 size = textureSize(depth_id, 0);
    vec2 texel_depth_id = texelFetch(depth_id, clamp(ivec2(uv * vec2(size)), ivec2(0), size - 1), 0).rg;
    if (sky_detection == SKY_BY_GEOMETRY) {
        int object_id = unpack_object_id(texel_depth_id.y);
        return float(texel_depth_id.x == 0.0 || (object_id >= sky_mesh_ids.x && object_id <= sky_mesh_ids.y));
    }
    if (sky_detection == SKY_NONE) return 0.0;
    vec3 rgb = textureLod(colour, uv, 0.0).rgb;
    float is_sky_colour = smoothstep(0.45, 0.55, rgb.b) * smoothstep(-0.03, 0.01, rgb.b - max(rgb.r, rgb.g));
    return is_sky_colour * smoothstep(-0.04, 0.06, get_sky_direction(uv, texel_depth_id.x).y);
}
