// Adds the painting's motifs to a net's input: fully in the sky, and more quietly on plain surfaces.
// In:  see motif_sky.glsl; `local_statistics` from blur_detail.comp; and a recurrent net's history.
// Out: `guided_colour`, whose alpha is the sky's weight; and the history without its colour grade. All sRGB-encoded.
#include "colour_grade.glsl"
#include "motif_sky.glsl"

uniform sampler2D local_statistics;
uniform sampler2D surface_motifs;  // tileable, with a mean of 0.5
uniform sampler2D reprojected_history;
layout(rgba8) writeonly uniform image2D guided_colour;
layout(rgba8) writeonly uniform image2D ungraded_history;

uniform mat4 rest_from_image[MAX_TRANSFORM_GROUPS];
uniform mat4 inverse_grade;

const float TEXELS_PER_RADIAN = 300.0;
const float SURFACE_WEIGHT = 0.5;
const float CEILING_SKY_WEIGHT = 0.76;  // a plain ceiling shows the sky too
const float MIN_CEILING_HEIGHT_M = 2.0;
const float PLAIN_GRADIENT = 0.022;  // a surface with this much detail gets half of that weight
const vec3 AXIS_BIAS = vec3(1.0, 1.27, 1.13);  // so that a wall at exactly 45° has a dominant axis

vec3 get_rest_point(mat4 transform, ivec2 texel) {
    ivec2 size = textureSize(depth_id, 0);
    texel = clamp(texel, ivec2(0), size - 1);
    vec2 planar_uv = get_planar_uv((vec2(texel) + 0.5) / vec2(size));
    vec4 point = transform * vec4(planar_uv, 1.0, max(texelFetch(depth_id, texel, 0).r, 1e-4));
    return point.xyz / point.w;
}

// The motif's deviation from its mean, projected along the surface's dominant axis.
vec3 sample_surface_motifs(ivec2 texel, vec2 uv, vec2 texel_depth_id, out float ceiling_weight) {
    ceiling_weight = 0.0;
    vec2 tile_px = vec2(textureSize(surface_motifs, 0));
    if (sky_detection == SKY_IN_FLAT_IMAGE || sky_detection == SKY_IN_EQUIRECT_IMAGE)
        return textureLod(surface_motifs, vec2(texel.x, -texel.y) / tile_px, 0.0).rgb - 0.5;
    mat4 transform = rest_from_image[unpack_transform_index(texel_depth_id.y)];
    vec3 point = get_rest_point(transform, texel);
    vec3 right = get_rest_point(transform, texel + ivec2(1, 0)) - get_rest_point(transform, texel - ivec2(1, 0));
    vec3 up = get_rest_point(transform, texel + ivec2(0, 1)) - get_rest_point(transform, texel - ivec2(0, 1));
    vec3 normal = cross(right, up);
    float distance_m = length(vec3(get_tangent(uv), 1.0)) / max(texel_depth_id.x, 1e-4);
    if (sky_detection == SKY_IN_PANORAMA) {
        normal = get_sky_direction(uv, texel_depth_id.x);
        point = normal;
        distance_m = 1.0;
    }
    vec3 alignment = abs(normal) / (length(normal) + 1e-30) * AXIS_BIAS;
    float largest = max(alignment.x, max(alignment.y, alignment.z));
    float smallest = min(alignment.x, min(alignment.y, alignment.z));
    float margin = 2.0 * largest + smallest - dot(alignment, vec3(1.0));  // over the second largest
    vec2 position = largest == alignment.y ? point.xz : vec2(largest == alignment.x ? point.z : point.x, -point.y);
    // The sky is projected from the start, so it fades out where the ceiling is far from there.
    if (sky_detection == SKY_BY_GEOMETRY && largest == alignment.y && normal.y < 0.0 && point.y > MIN_CEILING_HEIGHT_M)
        ceiling_weight = smoothstep(0.0, 0.2, margin) * smoothstep(0.1, 0.25, normalize(point - SKY_CENTRE).y);
    // Scales are powers of two, so that the pattern stays fixed as the viewer approaches.
    float octave = log2(distance_m);
    float finer = floor(octave);
    float coarser_weight = smoothstep(0.35, 0.65, octave - finer);
    vec2 tiles = position * exp2(-finer) * TEXELS_PER_RADIAN / tile_px;
    vec3 fine = textureLod(surface_motifs, tiles + 0.37 * finer, 0.4).rgb;
    vec3 coarse = textureLod(surface_motifs, 0.5 * tiles + 0.37 * (finer + 1.0), 0.0).rgb;
    // At a grazing angle the motif would alias.
    float foreshortening = max(length(right), length(up)) * focal_px / (2.0 * distance_m);
    float visibility = sky_detection == SKY_IN_PANORAMA ? 1.0 : 1.0 - smoothstep(2.5, 6.0, foreshortening);
    return (mix(fine, coarse, coarser_weight) - 0.5) * smoothstep(0.0, 0.06, margin) * visibility;
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(guided_colour);
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec2 texel_depth_id = texelFetch(depth_id, texel, 0).rg;
    vec3 rgb = texelFetch(colour, texel, 0).rgb;
    vec2 statistics = textureLod(local_statistics, uv, 0.0).rg;
    float gradient = statistics.r;
    float sky_weight = get_sky_weight(uv);
    // In a photo, the sky reaches from its plain parts up to the silhouettes beside them.
    if (sky_detection != SKY_BY_GEOMETRY) sky_weight *= smoothstep(0.01, 0.08, statistics.g);

    if (sky_weight < 1.0 && sky_detection != SKY_NONE && !is_skinned(texel_depth_id.y)) {
        float plainness = 1.0 / (1.0 + gradient * gradient / (PLAIN_GRADIENT * PLAIN_GRADIENT));
        float ceiling_weight;
        vec3 deviation = sample_surface_motifs(texel, uv, texel_depth_id, ceiling_weight);
        rgb += motif_strength * SURFACE_WEIGHT * plainness * (1.0 - ceiling_weight) * deviation;
        sky_weight = max(sky_weight, CEILING_SKY_WEIGHT * ceiling_weight * smoothstep(0.15, 0.7, plainness));
    }
    if (sky_weight > 0.0)
        rgb = mix(rgb, sample_sky_motifs(get_sky_direction(uv, texel_depth_id.x)), motif_strength * sky_weight);
    imageStore(guided_colour, texel, vec4(rgb, sky_weight));

    vec4 history = texelFetch(reprojected_history, texel, 0);
    imageStore(ungraded_history, texel, vec4(invert_grade(history.rgb, inverse_grade), history.a));
}
