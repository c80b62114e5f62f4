// Finds the animated triangle that each hand penetrates most deeply. It is dispatched twice: with `is_ranking` to
// rank the triangles, and then to write the contact of the highest-ranked one.
// In:  one slot of the skinning cache; the hands' collision spheres, in world space.
// Out: for each hand, the rest-space contact point and the object id, which is 0 without a contact.
#include "skinned_vertices.glsl"

layout(std430) readonly buffer Ignored { int ignored[]; };  // by object id
layout(std430) buffer Hands { uint best_ranks[4]; vec4 spheres[]; };  // the left hand's, then the right's
layout(rgba32f) writeonly uniform image2D contacts;
uniform int triangle_count;
uniform int slot;
uniform bool is_ranking;

vec3 find_nearest_barycentrics(mat3 corners, vec3 point) {
    vec3 weights = compute_barycentrics(corners, point);
    if (min(weights.x, min(weights.y, weights.z)) > 0.0) return weights;
    float min_distance = 1e30;
    for (int n = 0; n < 3; n++) {
        vec3 edge = corners[(n + 1) % 3] - corners[n];
        vec3 offset = point - corners[n];
        float t = clamp(dot(offset, edge) / max(dot(edge, edge), 1e-30), 0.0, 1.0);
        float edge_distance = distance(offset, t * edge);
        if (edge_distance < min_distance) {
            min_distance = edge_distance;
            weights = vec3(0.0);
            weights[n] = 1.0 - t;
            weights[(n + 1) % 3] = t;
        }
    }
    return weights;
}

void main() {
    int index = int(gl_GlobalInvocationID.y * 1024u + gl_GlobalInvocationID.x);
    int spheres_per_hand = spheres.length() / 2;
    if (index >= triangle_count) return;
    ivec4 triangle = fetch_triangle(float(-1 - index));
    if (ignored[triangle.w] != 0) return;
    mat3 corners = fetch_corners(triangle.xyz, slot);
    vec3 min_corner = min(corners[0], min(corners[1], corners[2]));
    vec3 max_corner = max(corners[0], max(corners[1], corners[2]));
    for (int hand = 0; hand < 2; hand++) {
        vec3 first_centre = spheres[hand * spheres_per_hand].xyz;
        vec3 contact_weights = vec3(0.0);
        if (distance(first_centre, clamp(first_centre, min_corner, max_corner)) > 0.3) continue;  // more than a hand's length
        float max_penetration = -1.0;
        for (int n = hand * spheres_per_hand; n < (hand + 1) * spheres_per_hand; n++) {
            vec3 weights = find_nearest_barycentrics(corners, spheres[n].xyz);
            float penetration = spheres[n].w - distance(corners * weights, spheres[n].xyz);
            if (penetration > max_penetration) {
                max_penetration = penetration;
                contact_weights = weights;
            }
        }
        if (max_penetration < 0.0) continue;
        uint rank = (1u + uint(min(max_penetration * 2000.0, 254.0))) << 24 | uint(index);
        if (is_ranking) atomicMax(best_ranks[hand], rank);
        else if (best_ranks[hand] == rank) imageStore(contacts, ivec2(hand, 0), vec4(fetch_corners(triangle.xyz, 0) * contact_weights, triangle.w));
    }
}
