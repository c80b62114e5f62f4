// In:  the `cell_statistics` of measure_detail.comp.
// Out: their Gaussian blur, over about 3° of the view.
uniform sampler2D cell_statistics;
layout(rg16f) writeonly uniform image2D local_statistics;

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(local_statistics);
    if (any(greaterThanEqual(cell, size))) return;
    vec3 sum = vec3(0.0);
    for (int tap = 0; tap < 16; tap++) {
        vec2 offset = 2.0 * (vec2(tap & 3, tap >> 2) - 1.25);  // each tap averages four cells
        vec2 statistics = textureLod(cell_statistics, (vec2(cell) + 0.5 + offset) / vec2(size), 0.0).rg;
        sum += exp2(-0.12 * dot(offset, offset)) * vec3(statistics, 1.0);
    }
    imageStore(local_statistics, cell, vec4(sum.xy / sum.z, 0.0, 0.0));
}
