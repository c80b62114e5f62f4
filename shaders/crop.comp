// Crop pass: resamples a region of one eye image through the homography from viewer/display/spectator_camera.py.
// In: the eye's colour, sRGB-encoded. Out: the same encoding, top row first, in the target's first `crop_size` pixels.
#define FLAT
const float SHARPNESS = 0.5;
#include "cubic.glsl"

uniform sampler2D eye;
layout(rgba8) writeonly uniform image2D target;
uniform ivec2 crop_size;
uniform mat4 eye_from_crop;
uniform int taps_per_axis;  // supersampling, when the crop is minified

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(pixel, crop_size))) return;
    vec3 sum = vec3(0.0);
    for (int tap = 0; tap < taps_per_axis * taps_per_axis; tap++) {
        vec2 tap_offset = (vec2(tap % taps_per_axis, tap / taps_per_axis) + 0.5) / float(taps_per_axis);
        vec4 homogeneous_uv = eye_from_crop * vec4((vec2(pixel) + tap_offset) / vec2(crop_size), 1.0, 0.0);
        sum += sample_bicubic(eye, homogeneous_uv.xyz / homogeneous_uv.z, vec2(textureSize(eye, 0))).rgb;
    }
    imageStore(target, ivec2(pixel.x, crop_size.y - 1 - pixel.y), vec4(sum / float(taps_per_axis * taps_per_axis), 1.0));
}
