// Lists the visible splats of a slice, in their sorted order.
// In:  `visible_masks` from splat_project.comp, and `offsets` from splat_offsets.comp.
// Out: the index of each visible quad.

layout(std430) readonly buffer VisibleMasks { uint visible_masks[]; };
layout(std430) readonly buffer Offsets { uint offsets[]; };
layout(std430) writeonly buffer VisibleIndices { uint visible_indices[]; };

uniform uint mask_count;

void main() {
    uint index = gl_GlobalInvocationID.y * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;  // the dispatch is one workgroup wide
    if (index >= mask_count) return;
    uint offset = offsets[index];
    for (uint mask = visible_masks[index]; mask != 0u; mask &= mask - 1u)
        visible_indices[offset++] = 32u * index + uint(findLSB(mask));
}
