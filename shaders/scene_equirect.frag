// Draws a 360° or 180° photo or video as the background, at the depth estimated from its stereo pair.
// In:  the view ray; the media's colour and inverse depth.
// Out: sRGB-encoded colour with the style coverage as alpha; surface id 0; depth.
#include "scene_view.glsl"
#include "transfer_functions.glsl"
#include "sphere.glsl"

// Top row first. A photo is sRGB. With IS_VIDEO it has one channel: the Y plane, then the U and V planes side by side.
uniform sampler2D colour_texture;
uniform sampler2DArray inverse_depth;  // by eye
uniform vec4 angles;  // left, right, bottom and top, in radians
uniform vec4 eye_rect;  // this eye's region of the image, in UV: its corner and its size
uniform vec2 image_size;  // in pixels, for both eyes
uniform mat4 image_from_world;
uniform int eye_index;

in vec3 ray;

layout(location = 0) out vec4 colour;
layout(location = 1) out float surface_id;

const float EDGE_FADE_RADIANS = 0.07;
const vec3 BACKGROUND_COLOUR = vec3(0.112);  // sRGB-encoded

#if IS_VIDEO
// `position` is in luma pixels. Chroma samples are sited on the even luma columns.
vec3 sample_yuv(vec2 position) {
    vec2 texel_size = 1.0 / vec2(textureSize(colour_texture, 0));
    vec2 chroma_size = 0.5 * image_size;
    vec2 chroma_position = clamp(0.5 * position + vec2(0.25, 0.0), eye_rect.xy * chroma_size + 0.5, (eye_rect.xy + eye_rect.zw) * chroma_size - 0.5);
    return vec3(
        textureLod(colour_texture, position * texel_size, 0.0).r,
        textureLod(colour_texture, (chroma_position + vec2(0.0, image_size.y)) * texel_size, 0.0).r,
        textureLod(colour_texture, (chroma_position + vec2(chroma_size.x, image_size.y)) * texel_size, 0.0).r);
}

vec3 sample_srgb(vec2 uv, float level) {
    const mat3 RGB_FROM_BT709 = mat3(1.0, 1.0, 1.0, 0.0, -0.18732, 1.8556, 1.5748, -0.46812, 0.0);
    vec3 yuv = (255.0 * sample_yuv(uv * image_size) - vec3(16.0, 128.0, 128.0)) / vec3(219.0, 224.0, 224.0);
    return clamp(RGB_FROM_BT709 * yuv, 0.0, 1.0);
}
#else
vec3 sample_srgb(vec2 uv, float level) { return encode_srgb(textureLod(colour_texture, uv, level).rgb); }
#endif

void main() {
    vec3 direction = normalize(mat3(image_from_world) * ray);
    vec2 angle = direction_to_angles(direction);
    vec2 span = angles.yw - angles.xz;
    vec2 uv = (angle - angles.xz) / span;
    vec2 eye_size = eye_rect.zw * image_size;
    // Longitude is discontinuous behind the head, so the mip level is derived from the direction.
    float level = log2(max(length(dFdx(direction)), length(dFdy(direction))) * eye_size.y / span.y);
    vec2 half_texel = 0.5 * exp2(max(ceil(level), 0.0)) / eye_size;
    vec2 clamped_uv = clamp(vec2(uv.x, 1.0 - uv.y), half_texel, 1.0 - half_texel);
    vec3 media_colour = sample_srgb(eye_rect.xy + eye_rect.zw * clamped_uv, level);
    vec4 edge_distances = vec4(angle.x - angles.x, angles.y - angle.x, angle.y - angles.z, angles.w - angle.y) / EDGE_FADE_RADIANS;
    edge_distances += vec4(vec2(span.x > TAU - 0.01), step(0.25 * TAU - 0.005, vec2(-angles.z, angles.w)));  // no fade where the image wraps or reaches a pole
    float opacity = smoothstep(0.0, 1.0, min(min(edge_distances.x, edge_distances.y), min(edge_distances.z, edge_distances.w)));
    colour = vec4(mix(BACKGROUND_COLOUR, media_colour, opacity), target == TARGET_ALL || target == TARGET_BRUSH ? 1.0 : 0.0);
    surface_id = 0.0;
    gl_FragDepth = NEAR_M * length(ray) * opacity * textureLod(inverse_depth, vec3(uv, eye_index), 0.0).r;
}
