"""Geometry that needs no lighting: skies included in the file, and scans with baked lighting."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.mesh_instances import MeshInstances

SKY_NAME = re.compile(r"(?<![a-z])sky(?:dome|box|sphere|(?![a-z]))", re.IGNORECASE)
MIN_SKY_WIDTH = 20
MIN_SKY_BOX_HEIGHT = 60
MAX_SHELL_SEARCH_TRIANGLES = 100_000


def make_unlit(objects: list[SceneObject]) -> list[SceneObject]:
    """Instances still share their meshes. An emissive material is unchanged, since emission may be its only colour."""
    materials: dict[Material, Material] = {}
    meshes: dict[Mesh, Mesh] = {}
    for mesh in dict.fromkeys(mesh for scene_object in objects for mesh in scene_object.meshes):
        unlit = replace(mesh.material, unlit=mesh.material.unlit or not any(mesh.material.emissive))
        meshes[mesh] = replace(mesh, material=materials.setdefault(mesh.material, unlit))
    return [
        replace(scene_object, meshes=tuple(meshes[mesh] for mesh in scene_object.meshes)) for scene_object in objects
    ]


def separate_skies(objects: list[SceneObject]) -> tuple[list[SceneObject], list[str]]:
    """Converts each sky dome or sky box to a backdrop, so that it is not a ceiling and casts no shadow.

    Returns the objects and the names of the skies.
    """
    skies, instances = _find_skies(objects)
    if not skies and (separated := _separate_outer_shell(objects, instances)):
        skies, instances = _find_skies(separated)
        if skies:
            objects = separated
    objects = list(objects)
    names = []
    for instance_index in skies:
        scene_object = objects[instances.object_id[instance_index]]
        mesh = instances.meshes[instances.mesh_index[instance_index]]
        sky, floor = _split_off_floor(instances, instance_index)
        meshes = (*(other for other in scene_object.meshes if other is not mesh), *floor)
        objects[instances.object_id[instance_index]] = replace(scene_object, meshes=meshes)
        objects += make_unlit([replace(scene_object, meshes=(sky,), is_backdrop=True, is_sky=True)])
        names.append(scene_object.name)
    return [scene_object for scene_object in objects if scene_object.meshes], names


def _find_skies(objects: list[SceneObject]) -> tuple[list[int], MeshInstances]:
    """Returns the indices of the instances that are skies, and all the instances."""
    instances = MeshInstances.from_objects(objects)
    widths = np.where(instances.is_backdrop, 0, np.ptp(instances.boxes, axis=1).max(axis=1))
    large = [
        instance_index
        for instance_index in np.argsort(-widths)[:8]
        if widths[instance_index] >= max(MIN_SKY_WIDTH, 0.05 * widths.max())
    ]
    skies = [
        instance_index
        for instance_index in large
        if _is_sky(instances, instance_index, objects[instances.object_id[instance_index]])
    ]
    return (skies if len(skies) < len(widths) else []), instances


def _separate_outer_shell(objects: list[SceneObject], instances: MeshInstances) -> list[SceneObject] | None:
    """Splits the largest mesh in two if one connected component encloses the rest: it may be a merged sky."""
    sizes = np.ptp(instances.boxes, axis=1)
    instance_index = sizes.prod(axis=1).argmax()
    if (
        instances.is_backdrop[instance_index]
        or sizes[instance_index].max() < MIN_SKY_WIDTH
        or sizes[instance_index].min() < 0.2 * sizes[instance_index].max()
    ):
        return None
    from scipy import sparse

    mesh = instances.meshes[instances.mesh_index[instance_index]]
    corners = mesh.positions[mesh.triangles.T]
    extents = np.ptp(corners, axis=0)
    # A sky has large triangles. Welding only those keeps a dense mesh fast.
    large = np.flatnonzero((extents > 0.005 * np.ptp(mesh.positions)).any(axis=1))
    if not 0 < len(large) < MAX_SHELL_SEARCH_TRIANGLES:
        return None
    positions, welded = np.unique(corners[:, large].reshape(-1, 3), axis=0, return_inverse=True)
    welded = welded.reshape(3, -1)
    edges = sparse.coo_array((np.ones(2 * len(large)), (welded[:2].ravel(), welded[1:].ravel())), (len(positions),) * 2)
    labels = sparse.csgraph.connected_components(edges, directed=False)[1]
    topmost_label = labels[(positions @ instances.rest_from_mesh[instance_index, 1, :3]).argmax()]
    is_shell = np.zeros(len(mesh.triangles), bool)
    is_shell[large] = labels[welded[0]] == topmost_label
    if is_shell.all() or (np.ptp(positions[labels == topmost_label], axis=0) < 0.7 * np.ptp(positions, axis=0)).any():
        return None
    scene_object = objects[instances.object_id[instance_index]]
    halves = (_select_triangles(mesh, ~is_shell), _select_triangles(mesh, is_shell))
    separated = replace(scene_object, meshes=(*(other for other in scene_object.meshes if other is not mesh), *halves))
    return [separated if other is scene_object else other for other in objects]


def _split_off_floor(instances: MeshInstances, instance_index: int) -> tuple[Mesh, tuple[Mesh, ...]]:
    """Returns the sky's mesh, and its bottom face as a separate mesh if the other instances rest on that face."""
    mesh = instances.meshes[instances.mesh_index[instance_index]]
    bottom, top = instances.boxes[instance_index, :, 1]
    tolerance = 1e-3 * (top - bottom)
    matrix = instances.rest_from_mesh[instance_index]
    is_floor = (mesh.positions @ matrix[1, :3] + matrix[1, 3] < bottom + tolerance)[mesh.triangles].all(axis=1)
    lowest_other = np.delete(instances.boxes[:, 0, 1], instance_index).min()
    if is_floor.all() or not is_floor.any() or abs(lowest_other - bottom) > tolerance:
        return mesh, ()
    return _select_triangles(mesh, ~is_floor), (_select_triangles(mesh, is_floor),)


def _select_triangles(mesh: Mesh, is_selected: NDArray[np.bool_]) -> Mesh:
    """Returns a mesh of the selected triangles and only their vertices."""
    vertices, triangles = np.unique(mesh.triangles[is_selected], return_inverse=True)
    return replace(
        mesh,
        positions=mesh.positions[vertices],
        normals=mesh.normals[vertices],
        uvs=mesh.uvs[vertices],
        colours=mesh.colours[vertices],
        triangles=triangles.reshape(-1, 3).astype(np.uint32),
        skinning=mesh.skinning and replace(mesh.skinning, vertex_rows=mesh.skinning.vertex_rows[vertices]),
    )


def _is_sky(instances: MeshInstances, instance_index: int, scene_object: SceneObject) -> bool:
    """A room also encloses other instances, but it is not round, and its bottom is the floor that they rest on."""
    mesh = instances.meshes[instances.mesh_index[instance_index]]
    low, high = instances.boxes[instance_index]
    size = high - low
    sizes = np.ptp(instances.boxes, axis=1)
    if (
        SKY_NAME.search(scene_object.name)
        and len(scene_object.meshes) == 1
        and size.max() > 0.5 * np.ptp(instances.boxes.mean(1), 0).max()
    ):
        return True
    is_smaller = ~instances.is_backdrop & (sizes.prod(axis=1) < 0.25 * size.prod())
    is_inside = is_smaller & (np.abs(instances.boxes.mean(axis=1) - (low + high) / 2) <= 0.51 * size).all(axis=1)
    if size.min() < 0.2 * size.max() or is_inside.sum() < max(1, 0.9 * is_smaller.sum()):
        return False
    lower_margins = (instances.boxes[is_inside, 0].min(axis=0) - low) / size
    upper_margins = (high - instances.boxes[is_inside, 1].max(axis=0)) / size
    spans = (1 - lower_margins - upper_margins) * size
    up_axis = spans.argmin()
    if upper_margins[up_axis] < 0.2 or spans[up_axis] > 0.5 * size[up_axis]:
        return False
    if (mesh.material.unlit or any(mesh.material.emissive)) and min(*lower_margins, *upper_margins) > 0.1:
        return True
    # A shell too high for a room in metres, whose contents are far from its walls and ceiling.
    if size[up_axis] > MIN_SKY_BOX_HEIGHT and spans[up_axis] < 0.2 * size[up_axis] and (spans < 0.5 * size).all():
        return True
    # A ground that reaches across the shell, well above its bottom.
    if lower_margins[up_axis] > 0.2 and (np.delete(sizes[is_inside] / size, up_axis, axis=1) > 0.4).all(axis=1).any():
        return True
    matrix = instances.rest_from_mesh[instance_index]
    points = (mesh.positions[:: 1 + len(mesh.positions) // 2000] @ matrix[:3, :3].T + matrix[:3, 3] - low) / size
    return spans[up_axis] < 0.5 * spans.max() and _is_ellipsoid(np.unique(points.round(3), axis=0))


def _is_ellipsoid(points: NDArray) -> bool:
    """Returns True if `points` lie on one axis-aligned ellipsoid, and not only on two rings as a cylinder's do."""
    points = points - points.mean(axis=0)
    terms = np.hstack([points**2, points])
    residuals = terms @ np.linalg.lstsq(terms, np.ones(len(points)))[0] - 1
    ring_count = min(len(np.unique(column.round(2))) for column in points.T)
    return bool(len(points) > 24 and ring_count > 3 and np.quantile(np.abs(residuals), 0.95) < 0.05)
