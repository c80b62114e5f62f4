// Shades a mesh. Shading depends only on position and normal, not on the view, so both eyes get the same colour.
// In:  the block in scene_varyings.glsl; material textures (linear when sampled), shadow maps and lights.
// Out: sRGB-encoded colour with the style coverage as alpha (for BLEND_COLOUR: linear colour with its opacity), and
//      the surface id. Without SHADED, only the surface id.
#include "scene_view.glsl"
#include "transfer_functions.glsl"
#include "scene_light.glsl"
#ifdef HAS_SPLATS
#include "splat_views.glsl"
#endif

uniform sampler2DArray colour_textures;
uniform sampler2DArray emissive_textures;
uniform sampler2DArray occlusion_textures;
uniform sampler2DShadow fine_shadows;
uniform sampler2DShadow coarse_shadows;

in
#include "scene_varyings.glsl"
fragment;

layout(location = 0) out vec4 colour;
layout(location = 1) out float surface_id;

const vec3 LIGHT_FROM_ABOVE = vec3(1.04, 1.08, 1.16);
const vec3 LIGHT_FROM_BELOW = vec3(0.74, 0.68, 0.61);
// Without sunlight, shape cues come from a fill light above the start position, which gives each wall a gradient,
// and from a lateral bias, which distinguishes adjacent walls.
const vec3 FILL_LIGHT_POSITION = vec3(0.0, 1.9, 0.3);
const vec3 SIDE_LIGHT = vec3(0.06, 0.0, 0.18);
const float FILL_LIGHT_WEIGHT = 0.45;
const float FILL_LIGHT_RADIUS_M = 1.5;
const vec3 OCCLUDED_LIGHT = vec3(0.15, 0.125, 0.135);  // the fraction of the light that remains at full occlusion
// Light above this rolls off towards white instead of clipping.
const float SHOULDER = 0.75;

// A tent filter three texels wide, from four bilinear comparisons.
float sample_shadow_map(sampler2DShadow shadow_map, int cascade, vec3 world, vec3 normal, float n_dot_l) {
    // The normal offset ensures that no texel under the filter, at most 2.1 texels away, contains this surface.
    float normal_offset = shadow_texel_m[cascade] * (0.4 + 2.1 * sqrt(max(1.0 - n_dot_l * n_dot_l, 0.0)));
    // An offset along the surface, away from the sun, stops the filter from leaking light under a zero-thickness wall.
    vec3 tangent_offset = 3.5 * shadow_texel_m[cascade] * (n_dot_l * normal - towards_sun);
    vec3 clip = (shadow_from_world[cascade] * vec4(world + normal_offset * normal + tangent_offset, 1.0)).xyz;
    vec2 size = vec2(textureSize(shadow_map, 0));
    vec2 texel = (0.5 * clip.xy + 0.5) * size + 0.5;
    vec2 corner = floor(texel);
    vec2 fraction = texel - corner;
    vec2 low_weight = 3.0 - 2.0 * fraction;
    vec2 high_weight = 1.0 + 2.0 * fraction;
    vec2 low = (corner - 1.5 + (2.0 - fraction) / low_weight) / size;
    vec2 high = (corner + 0.5 + fraction / high_weight) / size;
    float depth = max(clip.z, 0.0);
    float lower_row = low_weight.x * textureLod(shadow_map, vec3(low, depth), 0.0)
        + high_weight.x * textureLod(shadow_map, vec3(high.x, low.y, depth), 0.0);
    float upper_row = low_weight.x * textureLod(shadow_map, vec3(low.x, high.y, depth), 0.0)
        + high_weight.x * textureLod(shadow_map, vec3(high, depth), 0.0);
    return (low_weight.y * lower_row + high_weight.y * upper_row) / 16.0;
}

// Near the end of its range the fine map fades to the coarse one, and the coarse one fades to full sunlight.
float compute_sun_visibility(vec3 world, vec3 normal, float n_dot_l) {
    float radial_distance = length(cross(world - head, towards_sun));
    vec2 cascade_fade = sign(shadow_range_m) * smoothstep(0.7, 1.0, radial_distance / max(shadow_range_m, 1.0));
    float visibility = cascade_fade.x < 1.0 ? sample_shadow_map(fine_shadows, 0, world, normal, n_dot_l) : 1.0;
    if (cascade_fade.x == 0.0) return visibility;
    return mix(visibility, mix(sample_shadow_map(coarse_shadows, 1, world, normal, n_dot_l), 1.0, cascade_fade.y), cascade_fade.x);
}

vec3 shade_surface(vec3 albedo, vec3 normal, float ambient_visibility) {
    vec3 world = fragment.world_and_depth.xyz;
    vec3 to_fill_light = FILL_LIGHT_POSITION - world;
    float fill_light = dot(normal, to_fill_light) * inversesqrt(dot(to_fill_light, to_fill_light) + FILL_LIGHT_RADIUS_M * FILL_LIGHT_RADIUS_M);
    vec3 light = mix(LIGHT_FROM_BELOW, LIGHT_FROM_ABOVE, 0.5 + 0.5 * normal.y) + dot(normal, SIDE_LIGHT);
    light *= ambient * (1.0 + FILL_LIGHT_WEIGHT * (fill_light - 0.5));
#if HAS_OCCLUSION_VOLUMES
    ambient_visibility = min(ambient_visibility, compute_ambient_visibility(world, normal));
#endif
    light = (light + compute_punctual_light(world, normal)) * mix(OCCLUDED_LIGHT, vec3(1.0), ambient_visibility);
    float n_dot_l = dot(normal, towards_sun);
    if (n_dot_l > 0.0) light += sun_intensity * n_dot_l * compute_sun_visibility(world, normal, n_dot_l) * sun_colour;
    vec3 radiance = exposure * albedo * light;
    vec3 excess = max(radiance - SHOULDER, 0.0);
    return radiance - excess * excess / (excess + 1.0 - SHOULDER);
}

// The style expands from the touch point, with a soft, irregular edge.
float compute_style_coverage() {
    if (fragment.transition_progress <= 0.0 || fragment.transition_progress >= 1.0) return fragment.transition_progress;
    vec3 offset = fragment.touch_offset;
    float radial_distance = length(offset);
    // The noise scales roughly with the radius of the stylized region.
    radial_distance *= compute_edge_noise(offset * inversesqrt(radial_distance + 1e-4));
    // The slow start draws attention to the touch point. 1.3 moves the edge's inner side beyond the noise maximum.
    float edge = 1.3 * fragment.transition_progress * (0.4 + 0.6 * fragment.transition_progress);
    return 1.0 - smoothstep(0.88 * edge - 0.002, edge, radial_distance);
}

// Cel-shades a hand in the style's colours: flat tones with a dark outline. The lighting and the outline are relative
// to the centre of the head, so both eyes agree.
vec3 shade_toon_hand() {
    vec3 normal = normalize(fragment.normal);
    vec3 to_head = normalize(head - fragment.world_and_depth.xyz);
    float n_dot_v = dot(normal, to_head);
    float n_dot_l = dot(normal, normalize(to_head + vec3(0.0, 0.9, 0.0)));
    float ambient_visibility = fragment.tint.g * 2.0;  // low in the creases
    float tone = 0.55 + 0.22 * smoothstep(0.25, 0.33, n_dot_l) + 0.23 * smoothstep(0.66, 0.72, n_dot_l);
    tone *= smoothstep(0.3, 0.46, n_dot_v) * mix(0.35, 1.0, smoothstep(0.62, 0.8, ambient_visibility));
    return mix(hand_dark.rgb, hand_light.rgb, tone);
}

void main() {
    vec4 albedo = fragment.tint;
    vec3 emissive = fragment.emissive_and_cutoff.rgb;
    float cutoff = fragment.emissive_and_cutoff.a;
#if HAS_COLOUR_TEXTURE
    albedo *= texture(colour_textures, vec3(fragment.uvs.xy, fragment.layers_and_id.x));
#endif
#if HAS_EMISSIVE_TEXTURE
    emissive *= texture(emissive_textures, vec3(fragment.uvs.zw, fragment.layers_and_id.y)).rgb;
#endif
    float ambient_visibility = 1.0;
#if HAS_OCCLUSION_TEXTURE
    vec3 occlusion_coordinates = vec3(mix(fragment.uvs.xy, fragment.uvs.zw, fragment.occlusion.z), fragment.occlusion.x);
    ambient_visibility = mix(1.0, encode_srgb(texture(occlusion_textures, occlusion_coordinates).rgb).r, fragment.occlusion.y);
#endif
    vec3 normal = gl_FrontFacing ? fragment.normal : -fragment.normal;
#if SKINNED && !UNLIT
    vec3 flat_normal = cross(dFdx(fragment.world), dFdy(fragment.world));
    if (normal == vec3(0.0)) normal = flat_normal / max(length(flat_normal), 1e-30);
#endif
    normal *= inversesqrt(max(dot(normal, normal), 1e-12));

#if ROLE == MASK
    // Alpha to coverage. Sample 0, which provides the surface id, is the second to be covered.
    float alpha_coverage = clamp((albedo.a - cutoff + 1e-4) / max(fwidth(albedo.a), 1e-5) + 0.5, 0.0, 1.0);
    int sample_count = int(4.0 * alpha_coverage + 0.5);
    if (sample_count == 0) discard;
    gl_SampleMask[0] = sample_count == 4 ? -1 : (0x7320 >> 4 * sample_count) & 0xF;
#elif ROLE == BLEND_OPAQUE
    if (albedo.a < OPAQUE_ALPHA) discard;
#elif ROLE == BLEND_COLOUR
    if (albedo.a >= OPAQUE_ALPHA) discard;
#elif ROLE == BLEND_DEPTH || ROLE == SHADOW
    if (albedo.a < cutoff) discard;
#endif

#if !UNLIT
    albedo.rgb = shade_surface(albedo.rgb, normal, ambient_visibility) + emissive;
#endif
#if SHADED
    colour = ROLE == BLEND_COLOUR ? albedo : vec4(encode_srgb(albedo.rgb), compute_style_coverage());
#endif
#if defined(HAS_SPLATS) && SHADED && ROLE == OPAQUE
    colour.rgb = sample_splat_views(vec4(fragment.world_and_depth.xyz, 1.0), colour.rgb);
#endif
#if ROLE == HAND
    if (hand_dark.w > 0.0) colour = vec4(mix(colour.rgb, shade_toon_hand(), hand_dark.w), 0.0);
#endif
    surface_id = fragment.layers_and_id.z;
#if SKINNED
    surface_id -= float(gl_PrimitiveID);
#endif
}
