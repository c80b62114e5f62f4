// Unscale pass: converts a net's output tensor to a texture.
// In:  the tensor, top row first.
// Out: `net_output`, sRGB-encoded. Alpha is 1, or 0 with black where the net gave NaN or infinity.
#include "tensor.glsl"

layout(rgba8) writeonly uniform image2D net_output;

void store_pixel(ivec2 pixel, vec3 rgb) {
    ivec2 size = imageSize(net_output);
    // Tests the exponent bits, since a driver may compile isnan to false.
    bool is_finite = all(notEqual(floatBitsToUint(rgb) & 0x7f800000u, uvec3(0x7f800000u)));
    if (all(lessThan(pixel, size)))
        imageStore(net_output, ivec2(pixel.x, size.y - 1 - pixel.y), is_finite ? vec4(rgb, 1.0) : vec4(0.0));
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy) * ivec2(2, 1);
    if (any(greaterThanEqual(pixel, tensor_size))) return;
    vec3 first;
    vec3 second;
    read_pixel_pair(pixel, first, second);
    store_pixel(pixel, first);
    store_pixel(pixel + ivec2(1, 0), second);
}
