// Blends the circular centre of a view over a panorama.
// In:  `view_colour` and `panorama`, both sRGB-encoded.
// Out: `panorama`, whose alpha is its coverage.
#define FLAT
const float SHARPNESS = 0.5;
#include "cubic.glsl"
#include "panorama.glsl"

uniform sampler2D view_colour;
layout(rgba8) uniform image2D panorama;
uniform mat4 image_from_panorama;
uniform vec2 fade_cosines;  // of the angles from the view's axis at which its weight is 0 and 1

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(panorama);
    if (any(greaterThanEqual(pixel, size))) return;
    vec4 projected = image_from_panorama * vec4(get_panorama_direction((vec2(pixel) + 0.5) / vec2(size)), 0.0);
    float weight = smoothstep(fade_cosines.x, fade_cosines.y, projected.z);
    if (weight > 0.0) {
        vec4 previous = imageLoad(panorama, pixel);
        float coverage = weight + previous.a * (1.0 - weight);
        vec3 colour = sample_bicubic(view_colour, projected.xyz / projected.z, vec2(textureSize(view_colour, 0))).rgb;
        imageStore(panorama, pixel, vec4(mix(previous.rgb, colour, weight / coverage), coverage));
    }
}
