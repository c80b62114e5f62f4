// Computes the local mean colour, for cross_fade.glsl.
// In:  the net's output, sRGB-encoded.
// Out: one slot of `local_mean`, sRGB-encoded, with one value for each cell of a few texels.

uniform sampler2D net_output;
layout(rgba8) writeonly uniform image2DArray local_mean;
uniform int slot;

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    ivec2 cell_count = imageSize(local_mean).xy;
    if (any(greaterThanEqual(cell, cell_count))) return;
    vec4 sum = vec4(0.0);
    for (int y = -1; y <= 1; y++)
        for (int x = -1; x <= 1; x++)
            sum += textureLod(net_output, (vec2(cell + ivec2(x, y)) + 0.5) / vec2(cell_count), 0.0);
    imageStore(local_mean, ivec3(cell, slot), vec4(sum.rgb / max(sum.a, 1.0), 1.0));
}
