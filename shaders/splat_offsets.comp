// Counts the visible splats of a slice, as a prefix sum in one workgroup.
// In:  `visible_masks` from splat_project.comp.
// Out: the number of visible splats before each mask, and the command that draws them all.

layout(std430) readonly buffer VisibleMasks { uint visible_masks[]; };
layout(std430) writeonly buffer Offsets { uint offsets[]; };
layout(std430) writeonly buffer DrawCommand { uvec4 draw_command; };

uniform uint mask_count;

const uint INVOCATION_COUNT = gl_WorkGroupSize.x * gl_WorkGroupSize.y;
shared uint run_totals[INVOCATION_COUNT];

void main() {
    uint run_length = (mask_count + INVOCATION_COUNT - 1u) / INVOCATION_COUNT;
    uint run_start = min(gl_LocalInvocationIndex * run_length, mask_count);
    uint run_end = min(run_start + run_length, mask_count);
    uint total = 0u;
    for (uint index = run_start; index < run_end; index++) total += uint(bitCount(visible_masks[index]));
    run_totals[gl_LocalInvocationIndex] = total;
    memoryBarrierShared();
    barrier();
    total = 0u;
    for (uint index = 0u; index < gl_LocalInvocationIndex; index++) total += run_totals[index];
    for (uint index = run_start; index < run_end; index++) {
        offsets[index] = total;
        total += uint(bitCount(visible_masks[index]));
    }
    if (gl_LocalInvocationIndex == INVOCATION_COUNT - 1u) draw_command = uvec4(6u * total, 1u, 0u, 0u);
}
