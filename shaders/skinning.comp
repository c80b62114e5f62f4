// Morphs and skins every vertex of the animated meshes.
// In:  the meshes' vertex data, the joint matrices and the rig's morph weights.
// Out: world-space positions and normals, in one slot of the skinning cache (see skinned_vertices.glsl).
struct Mesh { int first_vertex, data_offset, influence_count, morph_count, first_joint, morph_weight_offset; };

layout(std430) readonly buffer Meshes { Mesh meshes[]; };
layout(std430) readonly buffer VertexData { float vertex_data[]; };  // `SkinningVertexData` in viewer/scene/animation.py
layout(std430) readonly buffer Values { float values[]; };
layout(std430, row_major) readonly buffer JointMatrices { mat4 joint_matrices[]; };
layout(std430) readonly buffer MeshIndices { int mesh_indices[]; };  // by vertex
layout(rgba32i) writeonly uniform iimage2DArray skinned_vertices;
uniform int slot;

vec3 load_vec3(int offset) { return vec3(vertex_data[offset], vertex_data[offset + 1], vertex_data[offset + 2]); }

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    int index = texel.y * 1024 + texel.x;
    if (index >= mesh_indices.length()) return;
    Mesh mesh = meshes[mesh_indices[index]];
    int offset = mesh.data_offset + (index - mesh.first_vertex) * (6 + 2 * mesh.influence_count + 6 * mesh.morph_count);
    vec3 position = load_vec3(offset);
    vec3 normal = load_vec3(offset + 3);
    mat4 matrix = mat4(0.0);
    for (int n = 0; n < mesh.influence_count; n++)
        matrix += vertex_data[offset + 7 + 2 * n] * joint_matrices[mesh.first_joint + int(vertex_data[offset + 6 + 2 * n])];
    offset += 6 + 2 * mesh.influence_count;
    for (int n = 0; n < mesh.morph_count; n++) {
        float weight = values[mesh.morph_weight_offset + n];
        if (weight != 0.0) {
            position += weight * load_vec3(offset + 6 * n);
            normal += weight * load_vec3(offset + 6 * n + 3);
        }
    }
    mat3 basis = mat3(matrix);
    mat3 cofactors = mat3(cross(basis[1], basis[2]), cross(basis[2], basis[0]), cross(basis[0], basis[1]));
    normal = cofactors * normal * sign(dot(basis[0], cofactors[0]));
    normal *= inversesqrt(max(dot(normal, normal), 1e-36));
    ivec3 position_bits = floatBitsToInt((matrix * vec4(position, 1.0)).xyz);
    imageStore(skinned_vertices, ivec3(texel, slot), ivec4(position_bits, packSnorm4x8(vec4(normal, 0.0))));
}
