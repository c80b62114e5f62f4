// The per-view uniforms of the scene shaders. `VIEW_LAYOUT` in viewer/render/batches.py defines the block.

// The values of ROLE. `_Role` in viewer/render/batches.py documents them.
#define OPAQUE 0
#define MASK 1
#define BLEND_OPAQUE 2
#define BLEND_COLOUR 3
#define BLEND_DEPTH 4
#define SHADOW 5
#define HAND 6

const int TARGET_ALL = 0, TARGET_MARKED = 1, TARGET_BRUSH = 3;

#include <View>
