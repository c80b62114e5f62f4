// Computes each joint's world-from-mesh matrix by multiplying the transforms of its ancestor nodes.
// In: the rig's nodes, the joints' inverse bind matrices and the sampled animation values. Out: the joint matrices.
struct Node { mat4 matrix; ivec4 indices; };  // x: the parent node, or -1. y: the offset of its values

layout(std430) readonly buffer Nodes { Node nodes[]; };
layout(std430) readonly buffer Joints { Node joints[]; };
layout(std430) readonly buffer Values { float values[]; };
layout(std430, row_major) writeonly buffer JointMatrices { mat4 joint_matrices[]; };

vec3 load_vec3(int offset) { return vec3(values[offset], values[offset + 1], values[offset + 2]); }

mat4 load_local_transform(int offset) {
    vec4 q = vec4(load_vec3(offset + 3), values[offset + 6]);
    q *= inversesqrt(max(dot(q, q), 1e-30));
    mat4 matrix = mat4(1.0);
    for (int axis = 0; axis < 3; axis++) {
        vec3 unit = matrix[axis].xyz;
        matrix[axis].xyz = (unit + 2.0 * cross(q.xyz, cross(q.xyz, unit) + q.w * unit)) * values[offset + 7 + axis];
    }
    matrix[3].xyz = load_vec3(offset);
    return matrix;
}

void main() {
    uint index = gl_GlobalInvocationID.y * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;  // the dispatch is one workgroup wide
    if (index >= uint(joints.length())) return;
    mat4 matrix = joints[index].matrix;
    for (int node = joints[index].indices.x; node >= 0; node = nodes[node].indices.x)
        matrix = nodes[node].matrix * load_local_transform(nodes[node].indices.y) * matrix;
    joint_matrices[index] = matrix;
}
