// Reads the skinning cache, which has the animated meshes' world-space vertices at several times, one in each slot.
// viewer/render/skinning.py fills the textures, which are 1024 texels wide.
#ifndef SKINNED_VERTICES_GLSL
#define SKINNED_VERTICES_GLSL

uniform isampler2DArray skinned_vertices;  // a position and a packed normal, by slot; slot 0 is the rest pose
uniform isampler2D skinned_triangles;  // three vertex indices and the object id

ivec2 index_to_texel(int index) { return ivec2(index & 1023, index >> 10); }

ivec4 fetch_triangle(float surface_id) { return texelFetch(skinned_triangles, index_to_texel(-1 - int(surface_id)), 0); }

vec3 fetch_vertex(int index, int slot) {
    return intBitsToFloat(texelFetch(skinned_vertices, ivec3(index_to_texel(index), slot), 0).xyz);
}

mat3 fetch_corners(ivec3 indices, int slot) {
    return mat3(fetch_vertex(indices.x, slot), fetch_vertex(indices.y, slot), fetch_vertex(indices.z, slot));
}

// The barycentric coordinates of the projection of `point` onto the triangle's plane.
vec3 compute_barycentrics(mat3 corners, vec3 point) {
    vec3 edge_1 = corners[1] - corners[0];
    vec3 edge_2 = corners[2] - corners[0];
    vec3 normal = cross(edge_1, edge_2);
    vec3 perpendicular = cross(point - corners[0], normal) / max(dot(normal, normal), 1e-30);
    vec2 weights = vec2(-dot(perpendicular, edge_2), dot(perpendicular, edge_1));
    return vec3(1.0 - weights.x - weights.y, weights);
}

// The displacement to `to_slot` of `point`, which lies on the triangle `surface_id` in `from_slot`.
vec3 compute_skinned_offset(float surface_id, vec3 point, int from_slot, int to_slot) {
    ivec3 indices = fetch_triangle(surface_id).xyz;
    mat3 corners = fetch_corners(indices, from_slot);
    vec3 weights = clamp(compute_barycentrics(corners, point), -1.0, 2.0);  // a pixel centre may be far outside a tiny triangle
    return (fetch_corners(indices, to_slot) - corners) * weights / max(weights.x + weights.y + weights.z, 0.5);
}
#endif
