// A scene's punctual lights and volumetric ambient occlusion, in linear light.
// viewer/render/lighting.py fills the block.
#include <Light>

uniform sampler3D occlusion_fine;  // each is 1 / 2.55 on an infinite plane
uniform sampler3D occlusion_medium;
uniform sampler3D occlusion_coarse;

vec3 compute_punctual_light(vec3 world, vec3 normal) {
    vec3 light = vec3(0.0);
    for (int n = 0; n < LIGHT_COUNT; n++) {
        vec3 to_light = light_positions[n].xyz - world;
        vec4 direction = light_directions[n];
        vec4 colour = light_colours[n];
        float distance_squared = dot(to_light, to_light);
        float range_ratio = distance_squared / (light_positions[n].w * light_positions[n].w);
        to_light *= inversesqrt(distance_squared + 1e-9);
        float attenuation = smoothstep(direction.w, colour.w, -dot(to_light, direction.xyz))
            * clamp(1.0 - range_ratio * range_ratio, 0.0, 1.0);
        // The constant term approximates indirect light.
        light += colour.rgb * attenuation * (0.12 + 0.88 * max(dot(to_light, normal), 0.0))
            / (distance_squared + LIGHT_RADIUS_M * LIGHT_RADIUS_M);
    }
    return light;
}

// The density of geometry at an offset along the normal, less the contribution of the surface itself.
float sample_occlusion(sampler3D volume, vec4 grid, vec3 world, vec3 normal) {
    vec3 position = (world - grid.xyz) / grid.w + 2.2 * normal;
    return clamp(2.55 * textureLod(volume, position / vec3(textureSize(volume, 0)), 0.0).r - 0.2, 0.0, 1.4);
}

float compute_ambient_visibility(vec3 world, vec3 normal) {
    vec3 densities = vec3(
        sample_occlusion(occlusion_fine, occlusion_grids[0], world, normal),
        sample_occlusion(occlusion_medium, occlusion_grids[1], world, normal),
        sample_occlusion(occlusion_coarse, occlusion_grids[2], world, normal));
    return exp(-dot(densities, vec3(0.5, 0.42, 0.4)));
}
