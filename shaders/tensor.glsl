// Reads and writes an image's pixels in a tensor buffer. A cell holds a square block of pixels as channels (space-to-
// depth). One invocation handles two horizontally adjacent pixels, which in float16 fill whole words.
// In:  the uniforms of `TensorFormat` in viewer/inference/tensor_layout.py, and CHANNELS, the values per pixel.
// Out: the Tensor block: sRGB-encoded colour, scaled to `range`.

layout(std430) buffer Tensor { uint words[]; };
uniform ivec2 tensor_size;  // in pixels
uniform int block_bits;  // log2 of a cell's side
uniform ivec2 strides;  // in values: from cell to cell, and from channel to channel
uniform bool packed_halves;
uniform vec2 range;  // the net's values for black and white
uniform bool bgr;

// The index of the first channel of `pixel`, whose origin is the top left.
int get_value_index(ivec2 pixel) {
    ivec2 cell = pixel >> block_bits;
    ivec2 offset = pixel - (cell << block_bits);
    int channel = ((offset.y << block_bits) + offset.x) * CHANNELS;
    return (cell.y * (tensor_size.x >> block_bits) + cell.x) * strides.x + channel * strides.y;
}

void write_pixel(ivec2 pixel, float values[CHANNELS]) {
    int index = get_value_index(pixel);
    for (int n = 0; n < CHANNELS; n++) words[index + n * strides.y] = floatBitsToUint(values[n]);
}

vec3 read_pixel(ivec2 pixel) {
    ivec3 index = get_value_index(pixel) + ivec3(0, 1, 2) * strides.y;
    return uintBitsToFloat(uvec3(words[index.r], words[index.g], words[index.b]));
}

vec3 encode_net_input(vec3 rgb) { return range.x + (range.y - range.x) * (bgr ? rgb.bgr : rgb); }
vec3 decode_net_output(vec3 values) { return ((bgr ? values.bgr : values) - range.x) / (range.y - range.x); }

void write_pixel_pair(ivec2 pixel, float first[CHANNELS], float second[CHANNELS]) {
    if (packed_halves) {
        float values[2 * CHANNELS];
        for (int n = 0; n < CHANNELS; n++) {
            values[n] = first[n];
            values[CHANNELS + n] = second[n];
        }
        int index = get_value_index(pixel) / 2;
        for (int n = 0; n < CHANNELS; n++) words[index + n] = packHalf2x16(vec2(values[2 * n], values[2 * n + 1]));
    } else {
        write_pixel(pixel, first);
        if (pixel.x + 1 < tensor_size.x) write_pixel(pixel + ivec2(1, 0), second);
    }
}

void read_pixel_pair(ivec2 pixel, out vec3 first_rgb, out vec3 second_rgb) {
    vec3 first;
    vec3 second;
    if (packed_halves) {
        int index = get_value_index(pixel) / 2;
        vec2 middle = unpackHalf2x16(words[index + 1]);
        first = vec3(unpackHalf2x16(words[index]), middle.x);
        second = vec3(middle.y, unpackHalf2x16(words[index + 2]));
    } else {
        first = read_pixel(pixel);
        second = read_pixel(ivec2(min(pixel.x + 1, tensor_size.x - 1), pixel.y));
    }
    first_rgb = decode_net_output(first);
    second_rgb = decode_net_output(second);
}
