// The list of 2x2 pixel quads that resolve_periphery.comp leaves to resolve.comp. The first three words are the
// arguments of an indirect dispatch with one invocation for each pixel.

layout(std430) buffer Quads {
    uint quad_group_count_x;
    uint quad_group_count_y;
    uint quad_group_count_z;
    uint quad_count;
    uint quads[];  // the coordinates of the bottom left pixel, 16 bits each
};
const uint QUADS_PER_GROUP = gl_WorkGroupSize.x * gl_WorkGroupSize.y / 4u;
