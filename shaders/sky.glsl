// A procedural daytime sky: a blue gradient, static clouds, and haze below the horizon. All colours are linear.
// It needs transfer_functions.glsl.

const vec3 ZENITH = vec3(0.13, 0.32, 0.74);
const vec3 HAZE = vec3(0.70, 0.79, 0.88);
const vec3 GROUND = vec3(0.23, 0.25, 0.24);
const vec3 CLOUD = vec3(0.95, 0.94, 0.92);
const vec3 CLOUD_BASE = vec3(0.72, 0.75, 0.83);
const vec3 SUN_GLOW = vec3(1.0, 0.93, 0.78);

// Three octaves of waves, each domain-warped by the previous one.
float compute_cloud_density(vec2 position) {
    const mat4x2 DIRECTIONS = mat4x2(0.31, 0.07, -0.13, 0.37, 0.29, -0.41, 0.47, 0.38);
    vec4 large = evaluate_waves(position * DIRECTIONS + vec4(0.1, 0.7, 0.3, 0.55));
    vec4 medium = evaluate_waves(2.7 * position.yx * DIRECTIONS + 0.16 * large.yzwx);
    vec4 small = evaluate_waves(7.9 * position * DIRECTIONS + 0.19 * medium.zwxy);
    return dot(large + 0.5 * medium + 0.2 * small, vec4(0.25));
}

vec3 compute_sky_colour(vec3 direction, vec3 sun_direction) {
    float up = max(direction.y, 0.0);
    float down = max(-direction.y, 0.0);
    vec3 sky = mix(HAZE, ZENITH, 1.25 * up / (up + 0.25));

    float density = compute_cloud_density(1.6 * direction.xz / (up + 0.22));
    vec3 cloud = mix(CLOUD, CLOUD_BASE, smoothstep(0.35, 1.0, density));
    sky = mix(sky, cloud, 0.92 * smoothstep(0.08, 0.5, density) * smoothstep(0.02, 0.2, up));

    float sun_distance = 1.0 - dot(direction, sun_direction);
    sky = mix(sky, SUN_GLOW, min(0.004 / (sun_distance + 0.0036), 1.0) * min(10.0 * up, 1.0));

    return mix(sky, GROUND, 1.15 * down / (down + 0.15));
}
