// The list of stylized silhouette pixels, written by resolve.comp and read by edge_blur.comp. The first three words are
// the arguments of an indirect dispatch.

layout(std430) buffer Edges {
    uint group_count_x;
    uint group_count_y;
    uint group_count_z;
    uint edge_count;
    uvec2 edges[];  // x: the pixel coordinates, 16 bits each. y: the blurred colour, sRGB-encoded RGBA8
};
const uint GROUP_SIZE = gl_WorkGroupSize.x * gl_WorkGroupSize.y;
