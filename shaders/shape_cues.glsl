// Shape cues: local contrast, depth halos, warm-cool shading and outlines, which keep shapes legible under large
// strokes.
// In:  `local_mean`; and `colour`, `depth_id` and lens_warp.glsl, which the including shader provides.
// Out: the colour from `apply_shape_cues`. All colours are sRGB-encoded.

uniform sampler2D local_mean;  // from downsample_source.comp
uniform mat4 world_from_eye;

const vec3 LUMA = vec3(0.3, 0.59, 0.11);
const vec3 WARM = vec3(0.9, -0.15, -1.1);
const vec3 GREEN = vec3(-0.6, 0.45, -0.6);
const float RADIUS_PX = 1.5;
const float CONTRAST = 0.55;
const float LIFT = 0.5;
const float TINT = 0.075;
const float HALO = 0.3;
const float OUTLINE = 0.55;
const float SKYBOX_DISTANCE_M = 40.0;  // beyond about this distance, a crease may be a skybox seam

vec3 apply_shape_cues(vec3 rgb, vec2 uv) {
    // All taps stay inside the image, so that its border is not detected as an edge.
    vec2 texel_size = 1.0 / vec2(textureSize(colour, 0));
    vec2 radius = RADIUS_PX * texel_size;
    uv = clamp(uv, 2.5 * texel_size, 1.0 - 2.5 * texel_size);
    float inverse_depth = textureLod(depth_id, uv, 0.0).r;
    if (inverse_depth < 1e-5) return rgb;  // the sky
    vec2 border_margin = min(uv, 1.0 - uv) / (12.0 * texel_size);
    vec2 mean = textureLod(local_mean, uv, 0.0).rg;
    vec4 neighbours;  // inverse depth: left, below, right, above
    float colour_contrast = 0.0;  // the strength of the edge that the colours already have
    for (int n = 0; n < 4; n++) {
        vec2 neighbour_uv = uv + radius * vec2(ivec2(1 - (n & 1), n & 1) * ((n & 2) - 1));
        neighbours[n] = textureLod(depth_id, neighbour_uv, 0.0).r;
        colour_contrast = max(colour_contrast, distance(textureLod(colour, neighbour_uv, 0.0).rgb, rgb));
    }
    // Inverse depth is linear across a plane: its gradient gives the normal, and its second derivative creases and
    // silhouettes.
    vec2 slope_scale = 1.0 / (radius * get_tangent_per_uv(uv) * inverse_depth);
    vec4 slopes = (neighbours - inverse_depth) * vec4(-slope_scale, slope_scale);
    vec4 sines = slopes * inversesqrt(1.0 + slopes * slopes);
    vec2 slope = 0.5 * (slopes.xy + slopes.zw);
    vec2 curvature = (neighbours.zw + neighbours.xy) / inverse_depth - 2.0;
    vec3 normal = mat3(world_from_eye)
        * normalize(vec3(-slope, 1.0 - dot(slope, get_tangent(uv))));
    float scene_weight = smoothstep(0.5, 1.0, inverse_depth * SKYBOX_DISTANCE_M);
    float luma = dot(rgb, LUMA);

    // Lifts the shadows and increases local contrast.
    float luma_deviation = luma - mean.x;
    float shade = max(1.0 - 2.0 * mean.x, 0.0);
    float gain = 1.0 + LIFT * shade + CONTRAST * luma_deviation / (mean.x + 0.1 + 2.0 * abs(luma_deviation));
    // Unsharp masking of depth: backgrounds and corners darken, and protrusions lighten.
    float relative_depth = (mean.y - inverse_depth) / (mean.y + inverse_depth)
        * smoothstep(0.6, 1.0, min(border_margin.x, border_margin.y));
    gain *= 1.0 - HALO * scene_weight * (relative_depth > 0.0 ? 1.0 : shade + 0.2)
        * dot(relative_depth / (abs(relative_depth) + vec2(0.01, 0.2)), vec2(0.5));
    // Tints greys warm or cool by their normal.
    float greyness = scene_weight * (1.0 - smoothstep(0.03, 0.13, distance(rgb, vec3(luma)) / (luma + 0.1)));
    vec2 facing = vec2(dot(normal, vec3(0.55, 0.6, 0.58)), dot(normal, vec3(0.45, 0.0, -0.35)));
    rgb = gain * (rgb + TINT * greyness * sqrt(luma) * (facing.x * WARM + facing.y * GREEN));

    // An outline is drawn only on the foreground object, so that it moves with it.
    vec2 outlines = max(
        scene_weight * smoothstep(0.25, 0.8, abs(sines.zw - sines.xy)),
        smoothstep(0.03, 0.1, -curvature));
    float outline = max(outlines.x, outlines.y) * (1.0 - smoothstep(0.01, 0.03, max(curvature.x, curvature.y)));
    return rgb * (1.0 - OUTLINE * outline * (1.0 - 0.85 * smoothstep(0.15, 0.5, colour_contrast)));
}
