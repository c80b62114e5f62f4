"""Animation data, which shaders/sample_animation.comp, joint_matrices.comp and skinning.comp evaluate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix

INTERPOLATIONS = ("STEP", "LINEAR", "CUBICSPLINE")
NODE_VALUE_COUNT = 10  # translation, rotation and scale


@dataclass(frozen=True, eq=False)
class SkinningVertexData:
    """The bind-pose vertices of an animated mesh.

    Each row is one vertex: its position and normal (zero if flat-shaded); a joint index and weight for each influence;
    and a position delta and normal delta for each morph target.
    """

    vertex_rows: NDArray[np.float32]
    influence_count: int
    morph_count: int


@dataclass(frozen=True, eq=False)
class Skin:
    """The joints of an animated object. An object without a glTF skin has a single joint."""

    nodes: NDArray[np.intp]  # indices of rig nodes
    node_from_mesh: Matrix  # (joints, 4, 4)
    is_skinned: bool = False
    morph_weight_offset: int = 0  # index of its first morph weight in `Rig.values`


@dataclass(frozen=True, eq=False)
class Track:
    """Tracks of the same accessor share one array object, in memory and on the GPU."""

    times_s: NDArray[np.float32]
    keys: NDArray[np.float32]  # flat; one value per time, or for a spline three: in-tangent, value, out-tangent
    component_count: int
    interpolation: int  # index into INTERPOLATIONS
    is_rotation: bool
    value_offset: int  # index of the first animated value in `Rig.values`
    period_s: float


@dataclass(frozen=True, eq=False)
class Rig:
    """A node's world matrix is its parent's, times its fixed transform, times the TRS matrix of its `values`."""

    parents: NDArray[np.intp]  # -1 for a root node
    fixed_transforms: Matrix
    values: NDArray[np.float32]  # rest pose: the morph weights, then NODE_VALUE_COUNT for each node
    tracks: tuple[Track, ...]
