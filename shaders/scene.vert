// Transforms one instance of a mesh to clip space.
// In:  the attributes of viewer/render/geometry.py, with linear colours; each object's selection state.
// Out: the block in scene_varyings.glsl.
#include "scene_view.glsl"
#if SKINNED
#include "skinned_vertices.glsl"
#endif

layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec4 uvs;
layout(location = 3) in vec4 vertex_colour;
layout(location = 4) in mat3x4 rest_from_mesh_rows;
layout(location = 7) in vec4 material_colour;
layout(location = 8) in vec4 emissive_and_cutoff;
layout(location = 9) in vec3 occlusion;
layout(location = 10) in vec4 layers_and_ids;  // two texture layers; the surface ids of the object and, if animated, its first triangle
layout(location = 11) in int skinned_vertex_offset;

struct Coverage {
    vec3 touch_point;
    float touch_time;  // in the units of `transition_time`
    float radius_m;
    float is_marked;
    float is_touched;
    float style_override;  // 1: the object has its own style. -1: it is never stylized
};
layout(std430) readonly buffer Coverages { Coverage coverages[]; };

out
#include "scene_varyings.glsl"
fragment;

// A blended mesh is drawn by several programs, whose depths must match.
invariant gl_Position;

void main() {
    int surface_id = int(layers_and_ids.z);
    vec3 rest = vec4(position, 1.0) * rest_from_mesh_rows;
#if SKINNED
    ivec4 skinned_vertex = texelFetch(skinned_vertices, ivec3(index_to_texel(gl_VertexID + skinned_vertex_offset), pose_slot), 0);
    vec4 world = vec4(intBitsToFloat(skinned_vertex.xyz), 1.0);
    fragment.normal = unpackSnorm4x8(uint(skinned_vertex.w)).xyz;
    fragment.layers_and_id = layers_and_ids.xyw;
    fragment.world = world.xyz;
#else
    mat4 world_from_rest = group_transforms[unpack_transform_index(surface_id)];
    vec4 world = world_from_rest * vec4(rest, 1.0);
    // The cofactor matrix transforms a normal like the inverse transpose, and is also defined for a scale of zero.
    mat3 rows = mat3(rest_from_mesh_rows);
    mat3 cofactors = mat3(cross(rows[1], rows[2]), cross(rows[2], rows[0]), cross(rows[0], rows[1]));
    vec3 world_normal = mat3(world_from_rest) * (normal * cofactors) * (dot(rows[0], cofactors[0]) < 0.0 ? -1.0 : 1.0);
    fragment.normal = world_normal * inversesqrt(max(dot(world_normal, world_normal), 1e-36));
    fragment.layers_and_id = layers_and_ids.xyz;
#endif
    gl_Position = clip_from_world * world;

    fragment.world_and_depth = vec4(world.xyz, gl_Position.w);
    fragment.tint = vertex_colour * material_colour;
    fragment.uvs = uvs;
    fragment.emissive_and_cutoff = emissive_and_cutoff;
#if HAS_OCCLUSION_TEXTURE
    fragment.occlusion = occlusion;
#endif

    Coverage coverage = coverages[unpack_object_id(surface_id)];
    fragment.touch_offset = (rest - coverage.touch_point) / max(coverage.radius_m, 1e-3);
    float touch_progress = coverage.is_touched * clamp(transition_time - coverage.touch_time, 0.0, 1.0);
    fragment.transition_progress = target == TARGET_ALL ? 1.0 : target == TARGET_MARKED ? coverage.is_marked : touch_progress;
    if (target == TARGET_BRUSH) fragment.transition_progress = float(ROLE != HAND);  // the resolve pass applies the stroke mask
    if (coverage.style_override != 0.0) fragment.transition_progress = max(coverage.style_override, 0.0);
}
