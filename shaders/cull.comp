// Frustum culling. viewer/render/batches.py lays out the buffers.
// In:  the scene's indirect draw commands and their bounding boxes.
// Out: a copy of the commands, in which those outside the view have no instances.
#include "scene_view.glsl"

struct Command { uint index_count, instance_count, first_index, base_vertex, first_instance; };
struct Box { vec3 centre; float transform_index; vec3 half_extent; };  // in rest space; bounds all of a command's instances

layout(std430) readonly buffer Commands { Command commands[]; };
layout(std430) writeonly buffer CulledCommands { Command culled_commands[]; };
layout(std430) readonly buffer Boxes { Box boxes[]; };  // by first instance
uniform vec2 band;  // the bottom and top NDC y of the rows being drawn

void main() {
    uint index = gl_GlobalInvocationID.y * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;  // the dispatch is one workgroup wide
    if (index >= uint(commands.length())) return;
    Command command = commands[index];
    Box box = boxes[command.first_instance];
    mat4 rows = transpose(clip_from_world * group_transforms[int(box.transform_index)]);
    mat4 planes = mat4(rows[3] + rows[0], rows[3] - rows[0], rows[1] - band.x * rows[3], band.y * rows[3] - rows[1]);
    for (int side = 0; side < 4; side++)
        if (dot(planes[side], vec4(box.centre, 1.0)) + dot(abs(planes[side].xyz), box.half_extent) < 0.0) command.instance_count = 0u;
    culled_commands[index] = command;
}
