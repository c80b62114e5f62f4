// Depth dilation pass.
// In:  `depth_id` of the unstyled render: inverse depth (r) and surface id (g).
// Out: for each cell of a few texels, the maximum inverse depth within one cell (r) and within two (g).

uniform sampler2D depth_id;
layout(rg16f) writeonly uniform image2D dilated_depth;

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    ivec2 cell_count = imageSize(dilated_depth);
    if (any(greaterThanEqual(cell, cell_count))) return;
    vec4 narrow_max = vec4(0.0);
    vec4 wide_max = vec4(0.0);
    for (int y = -2; y <= 2; y++)
        for (int x = -2; x <= 2; x++) {
            vec4 depths = textureGather(depth_id, (vec2(cell + ivec2(x, y)) + 0.5) / vec2(cell_count), 0);
            wide_max = max(wide_max, depths);
            if (abs(x) < 2 && abs(y) < 2) narrow_max = max(narrow_max, depths);
        }
    vec4 maxima = max(vec4(narrow_max.xy, wide_max.xy), vec4(narrow_max.zw, wide_max.zw));
    imageStore(dilated_depth, cell, max(maxima.xzzz, maxima.ywww));
}
