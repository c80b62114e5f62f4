// Unpacks the surface ids of `pack_surface_id` in viewer/core/frame.py. Every shader includes this implicitly.
// On an animated mesh, the surface id is -1 minus the triangle index instead.
#define is_skinned(surface_id) ((surface_id) < 0.0)
#define unpack_object_id(surface_id) (int(surface_id) / MAX_TRANSFORM_GROUPS)
#define unpack_transform_index(surface_id) (is_skinned(surface_id) ? 3 : int(surface_id) % MAX_TRANSFORM_GROUPS)  // 3: SKINNED_TRANSFORM
