// Downscales one eye into its half of a video frame, letterboxed if the aspect ratios differ.
// In: the eye's colour. Out: the video frame, top row first. Colour space: sRGB-encoded.

uniform sampler2D eye;
layout(rgba8) writeonly uniform image2D video;

uniform ivec2 half_size;
uniform int first_column;

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(pixel, half_size))) return;

    vec2 eye_size = vec2(textureSize(eye, 0));
    vec2 ratios = eye_size / vec2(half_size);
    // The tolerance avoids bars caused only by rounding the video's dimensions to even numbers.
    bool has_same_aspect = abs(ratios.x / ratios.y - 1.0) < 0.02;
    vec2 pixel_uv = (has_same_aspect ? ratios : vec2(max(ratios.x, ratios.y))) / eye_size;
    vec2 uv = 0.5 + (vec2(pixel) + 0.5 - 0.5 * vec2(half_size)) * pixel_uv;

    vec3 sum = vec3(0.0);
    int tap_count = clamp(int(ceil(max(ratios.x, ratios.y) - 0.05)), 1, 4);
    if (all(lessThan(abs(uv - 0.5), vec2(0.5))))
        for (int y = 0; y < tap_count; y++)
            for (int x = 0; x < tap_count; x++)
                sum += textureLod(eye, uv + ((vec2(x, y) + 0.5) / float(tap_count) - 0.5) * pixel_uv, 0.0).rgb;
    ivec2 video_pixel = ivec2(first_column + pixel.x, half_size.y - 1 - pixel.y);
    imageStore(video, video_pixel, vec4(sum / float(tap_count * tap_count), 1.0));
}
