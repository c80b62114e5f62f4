"""XR_KHR_visibility_mask: the regions of each eye's image that the lens hides."""

import ctypes

import numpy as np
import xr

from viewer.core.geometry import Matrix
from viewer.display.openxr.runtime import STEREO, VISIBILITY_MASK, Runtime


def read_hidden_triangles(runtime: Runtime, session: xr.Session) -> tuple[Matrix, Matrix] | None:
    """Returns each eye's (n, 2) vertices as tangents, or None if unavailable: the mask is only an optimisation."""
    if VISIBILITY_MASK not in runtime.extensions:
        return None
    try:
        address = xr.get_instance_proc_addr(runtime.instance, "xrGetVisibilityMaskKHR")
    except xr.XrException:
        return None
    get_mask = ctypes.cast(address, xr.PFN_xrGetVisibilityMaskKHR)
    mask_type = xr.VisibilityMaskTypeKHR.HIDDEN_TRIANGLE_MESH
    meshes = []
    for eye_index in range(2):
        mask = xr.VisibilityMaskKHR()
        if get_mask(session, STEREO, eye_index, mask_type, mask) < 0 or not mask.index_count_output:
            return None
        vertices = np.zeros((mask.vertex_count_output, 2), "f4")
        indices = np.zeros(mask.index_count_output, "u4")
        mask.vertex_capacity_input = len(vertices)
        mask.vertices = vertices.ctypes.data_as(ctypes.POINTER(xr.Vector2f))
        mask.index_capacity_input = len(indices)
        mask.indices = indices.ctypes.data_as(ctypes.POINTER(ctypes.c_uint32))
        if get_mask(session, STEREO, eye_index, mask_type, mask) < 0 or indices.max() >= len(vertices):
            return None
        meshes.append(vertices[indices])
    return meshes[0], meshes[1]
