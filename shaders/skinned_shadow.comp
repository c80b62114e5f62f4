// Applies the animated meshes' shadows to a resolved view. It runs after stylization, so they update in every frame.
// In: the view's inverse depth and surface ids; the shadow maps of the animated and the static meshes.
// In and out: the view's sRGB-encoded colour.
uniform sampler2D depth_id;
uniform sampler2D skinned_shadows;
uniform sampler2DShadow static_shadows;
layout(rgba8) uniform image2D colour;
uniform mat4 shadow_from_image;
uniform mat4 static_shadow_from_image;  // includes the depth bias

const vec3 SHADOW_TINT = vec3(0.66, 0.68, 0.73);

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(colour);
    if (any(greaterThanEqual(pixel, size))) return;
    vec2 texel = texelFetch(depth_id, pixel, 0).rg;
    if (texel.x == 0.0 || is_skinned(texel.y)) return;
    vec4 image_point = vec4((vec2(pixel) + 0.5) / vec2(size), 1.0, texel.x);
    vec3 clip = (shadow_from_image * image_point).xyz / texel.x;
    vec2 map_size = vec2(textureSize(skinned_shadows, 0));
    vec2 position = (0.5 * clip.xy + 0.5) * map_size - 0.5;
    // A cubic B-spline filter over 4x4 texels, as four gathers.
    vec2 t = fract(position);
    vec2 s = 1.0 - t;
    mat4x2 weights = mat4x2(s * s * s, 4.0 - t * t * (6.0 - 3.0 * t), 4.0 - s * s * (6.0 - 3.0 * s), t * t * t) / 6.0;
    float shadow_weight = 0.0;
    for (int n = 0; n < 4; n++) {
        ivec2 corner = 2 * ivec2(n & 1, n >> 1);
        vec4 depths = textureGather(skinned_shadows, (floor(position) + vec2(corner)) / map_size, 0);
        vec4 occluded = sign(depths) * step(clip.z, depths);
        vec2 x_weights = vec2(weights[corner.x].x, weights[corner.x + 1].x);
        vec2 y_weights = vec2(weights[corner.y].y, weights[corner.y + 1].y);
        shadow_weight += dot(occluded, x_weights.xyyx * y_weights.yyxx);
    }
    shadow_weight *= 1.0 - smoothstep(0.6, 0.8, length(clip.xy));
    if (shadow_weight == 0.0) return;
    // A surface that is already in static shadow, such as an indoor floor, is not darkened.
    vec3 static_clip = (static_shadow_from_image * image_point).xyz / texel.x;
    shadow_weight *= textureLod(static_shadows, vec3(0.5 * static_clip.xy + 0.5, max(static_clip.z, 0.0)), 0.0);
    vec4 lit_colour = imageLoad(colour, pixel);
    imageStore(colour, pixel, vec4(lit_colour.rgb * mix(vec3(1.0), SHADOW_TINT, shadow_weight), lit_colour.a));
}
