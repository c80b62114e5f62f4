"""Sphere and segment queries against a scene's triangles, in a time nearly independent of the triangle count.

Triangles are sorted along a Morton curve and grouped into leaves. A wide bounding volume hierarchy (BVH) covers the
leaves, so a query is a few array operations. Instances share their mesh's triangles and own only their leaf boxes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.data import STATIC_TRANSFORM, Scene
from viewer.scene.mesh_instances import MIN_SOLID_ALPHA, MeshInstances, get_alpha_range, transform_boxes
from viewer.scene.triangles import dot_rows, find_nearest_to_origin, intersect_segments

_TRIANGLES_PER_LEAF = 8
_BRANCH_COUNT = 16
# A query visits at most this many boxes and leaves, sampled at random, which bounds its time. More overlap only for a
# sphere deep in a dense mesh, where any sample gives a contact, or among long slivers, where a later frame samples
# others.
_MAX_BOXES = 384
_MAX_LEAVES = 192
_MAX_BROAD_PHASE_BOXES = 48
_BOX_MARGIN_M = 1e-4
_LEAVES_PER_CHUNK = 1 << 14  # bounds the worker's array sizes and the time for which it holds the GIL


@dataclass(frozen=True)
class Contact:
    hand: int
    object_id: int
    rest_point: NDArray


@dataclass(frozen=True)
class _Level:
    """The children of each node in one BVH level."""

    min_corners: NDArray[np.float32]  # (nodes, 3, branches)
    max_corners: NDArray[np.float32]
    object_ids: NDArray[np.int32]  # (nodes, branches): the only object under a child, or 0 for several


@dataclass(frozen=True)
class _Tree:
    """The BVH of one transform group, in its rest space."""

    levels: list[_Level]  # from the root down
    instance_index: NDArray  # for each leaf
    mesh_leaf: NDArray

    def find_leaves_in_spheres(
        self,
        centres: NDArray,
        radii: NDArray,
        ignored_mask: NDArray,
        max_pair_count: int,
        rng: np.random.Generator | None = None,
    ) -> tuple[NDArray, NDArray]:
        """Returns the sphere and leaf indices of each pair whose bounds overlap.

        If a level has more than `max_pair_count` pairs, `rng` samples that many. Without `rng`, traversal stops and
        returns that level's pairs.
        """
        sphere = np.arange(len(centres))
        node = np.zeros(len(centres), np.intp)
        columns = centres.astype(np.float32)[..., None]
        squared_radii = (radii * radii).astype(np.float32)[:, None]
        for level in self.levels:
            if not len(node) or (len(node) > max_pair_count and rng is None):
                break
            if len(node) > max_pair_count and rng:
                sampled = rng.permutation(len(node))[:max_pair_count]
                sphere = sphere[sampled]
                node = node[sampled]
            points = columns.take(sphere, 0)
            gaps = points - np.minimum(
                np.maximum(points, level.min_corners.take(node, 0)), level.max_corners.take(node, 0)
            )
            overlaps = np.einsum("nib,nib->nb", gaps, gaps) <= squared_radii.take(sphere, 0)
            pair, branch = (overlaps & ~ignored_mask.take(level.object_ids.take(node, 0))).nonzero()
            sphere = sphere[pair]
            node = node[pair] * _BRANCH_COUNT + branch
        return sphere, node

    def find_leaves_on_segments(self, starts: NDArray, displacements: NDArray) -> tuple[NDArray, NDArray]:
        """Returns the segment and leaf indices of each pair where the segment intersects the leaf's box."""
        segment = np.arange(len(starts))
        node = np.zeros(len(starts), np.intp)
        starts = starts.astype("f4")[..., None]
        inverse_displacements = (1 / np.where(displacements == 0, 1e-12, displacements)).astype("f4")[..., None]
        for level in self.levels:
            start = starts.take(segment, 0)
            inverse_displacement = inverse_displacements.take(segment, 0)
            min_corners = level.min_corners.take(node, 0)
            first = (min_corners - start - _BOX_MARGIN_M) * inverse_displacement
            second = (level.max_corners.take(node, 0) - start + _BOX_MARGIN_M) * inverse_displacement
            x, y, z = np.minimum(first, second).swapaxes(0, 1)
            u, v, w = np.maximum(first, second).swapaxes(0, 1)
            intersects = np.maximum(np.maximum(x, y), np.maximum(z, 0)) <= np.minimum(
                np.minimum(u, v), np.minimum(w, 1)
            )
            pair, branch = (intersects & (min_corners[:, 0] < np.inf)).nonzero()
            segment = segment[pair]
            node = node[pair] * _BRANCH_COUNT + branch
        return segment, node


class CollisionIndex:
    """Indexes all surfaces except backdrops and animated meshes.

    Clear glass cannot be stylized, so only segments collide with it.
    """

    def __init__(self, scene: Scene) -> None:
        self._instances = instances = MeshInstances.from_objects(scene.objects)
        self._rng = np.random.default_rng(0)
        is_solid = np.array([get_alpha_range(mesh)[1] >= MIN_SOLID_ALPHA for mesh in instances.meshes], bool)
        is_indexed = ~instances.is_backdrop & ~instances.is_skinned
        is_touchable = is_indexed & is_solid[instances.mesh_index]
        is_static = is_indexed & (instances.transform_index == STATIC_TRANSFORM)
        self._transform_indices = np.unique(instances.transform_index[is_touchable])
        self._static_trees = list[_Tree]()
        if not is_indexed.any():
            return
        leaf_counts = self._build_leaves()
        leaf_boxes = np.concatenate(
            [_compute_bounds(self._positions.take(chunk, 0)) for chunk in _split_chunks(self._leaves)]
        )
        groups = [
            np.flatnonzero(is_touchable & (instances.transform_index == transform_index))
            for transform_index in self._transform_indices
        ]
        self._trees = [self._build_tree(group, leaf_counts, leaf_boxes) for group in groups]
        self._bounds = np.array([_compute_bounds(instances.boxes[group].reshape(1, -1, 3))[0] for group in groups])
        self._static_trees = self._trees[:1] if STATIC_TRANSFORM in self._transform_indices else []
        if len(glass := np.flatnonzero(is_static & ~is_touchable)):
            self._static_trees.append(self._build_tree(glass, leaf_counts, leaf_boxes))

    def cast_segments(self, starts: NDArray, displacements: NDArray) -> tuple[NDArray, NDArray]:
        """Returns each segment's fraction to the first static surface (inf for a miss) and the normal facing it."""
        fractions = np.full(len(starts), np.inf)
        normals = np.zeros((len(starts), 3))
        for tree in self._static_trees:
            segment, leaf = tree.find_leaves_on_segments(starts, displacements)
            if len(segment):
                corners = self._get_leaf_corners(tree, leaf, starts[segment])
                segment = segment.repeat(_TRIANGLES_PER_LEAF)
                hit, hit_fractions, hit_normals = intersect_segments(corners, displacements[segment])
                order = np.argsort(-hit_fractions)  # the nearest hit is written last
                order = order[hit_fractions[order] < fractions[segment[hit[order]]]]
                fractions[segment[hit[order]]] = hit_fractions[order]
                normals[segment[hit[order]]] = hit_normals[order]
        return fractions, normals

    def find_contacts(
        self, centres: NDArray, radii: NDArray, group_transforms: Matrix, ignored_mask: NDArray[np.bool_]
    ) -> list[Contact]:
        """Returns the deepest contact found on each object that a sphere overlaps, unless `ignored_mask[object_id]`.

        `centres` is (hands, spheres, 3) in world space. Every hand has the same `radii`.
        """
        if not len(self._transform_indices):
            return []
        hand_centres = (centres.min(1) + centres.max(1)) / 2
        sphere_offsets = centres - hand_centres[:, None]
        hand_radii = (np.sqrt(dot_rows(sphere_offsets, sphere_offsets)) + radii).max(1)
        group_transforms = group_transforms[self._transform_indices]
        hand_centres = (hand_centres - group_transforms[:, None, :3, 3]) @ group_transforms[:, :3, :3]
        gaps = hand_centres - np.minimum(np.maximum(hand_centres, self._bounds[:, :1]), self._bounds[:, 1:])
        contacts = []
        for index in (dot_rows(gaps, gaps) <= hand_radii * hand_radii).any(1).nonzero()[0]:
            tree = self._trees[index]
            transform = group_transforms[index]
            if self._is_collision_free(tree, hand_centres[index], hand_radii, ignored_mask):
                continue
            rest_centres = (centres.reshape(-1, 3) - transform[:3, 3]) @ transform[:3, :3]
            sphere_radii = np.tile(radii, len(centres))
            sphere, leaf = tree.find_leaves_in_spheres(rest_centres, sphere_radii, ignored_mask, _MAX_BOXES, self._rng)
            if len(leaf) > _MAX_LEAVES:
                sampled = self._rng.permutation(len(leaf))[:_MAX_LEAVES]
                sphere = sphere[sampled]
                leaf = leaf[sampled]
            offsets, depths = self._find_nearest_points(tree, leaf, rest_centres[sphere], sphere_radii[sphere])
            hits = (depths >= 0).nonzero()[0]
            hits = hits[np.argsort(depths[hits])]
            object_ids = self._instances.object_id[tree.instance_index[leaf[hits // _TRIANGLES_PER_LEAF]]]
            deepest_hits = dict(zip(object_ids.tolist(), hits.tolist(), strict=True))  # the last entry wins
            for object_id, hit in deepest_hits.items():
                sphere_index = int(sphere[hit // _TRIANGLES_PER_LEAF])
                contacts.append(
                    Contact(sphere_index // len(radii), object_id, rest_centres[sphere_index] + offsets[hit])
                )
        return contacts

    def _is_collision_free(
        self, tree: _Tree, hand_centres: NDArray, hand_radii: NDArray, ignored_mask: NDArray
    ) -> bool:
        """Returns True if a broad-phase test proves that no hand's bounding sphere collides, as in most frames."""
        hand, leaf = tree.find_leaves_in_spheres(hand_centres, hand_radii, ignored_mask, _MAX_BROAD_PHASE_BOXES)
        if len(leaf) > _MAX_BROAD_PHASE_BOXES:
            return False
        return not len(leaf) or self._find_nearest_points(tree, leaf, hand_centres[hand], hand_radii[hand])[1].max() < 0

    def _find_nearest_points(
        self, tree: _Tree, leaf: NDArray, centres: NDArray, radii: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Returns, for each triangle of each leaf, its offset from the leaf's sphere and its penetration depth."""
        offsets = find_nearest_to_origin(self._get_leaf_corners(tree, leaf, centres))
        return offsets, radii.repeat(_TRIANGLES_PER_LEAF) - np.sqrt(dot_rows(offsets, offsets))

    def _get_leaf_corners(self, tree: _Tree, leaf: NDArray, origins: NDArray) -> NDArray:
        """Returns the corners of each triangle of each leaf, relative to that leaf's entry in `origins`."""
        rest_from_mesh = self._instances.rest_from_mesh.take(tree.instance_index[leaf], 0)
        corners = self._positions.take(self._leaves.take(tree.mesh_leaf[leaf], 0), 0) @ rest_from_mesh[:, :3, :3].mT
        corners += (rest_from_mesh[:, :3, 3] - origins)[:, None]
        return corners.reshape(-1, 3, 3)

    def _build_leaves(self) -> NDArray:
        """Sets `_positions` and `_leaves` (rows of vertex indices). Returns the leaf count of each mesh."""
        meshes = self._instances.meshes
        self._positions = np.concatenate([mesh.positions for mesh in meshes])
        vertex_counts, counts = np.array([(len(mesh.positions), len(mesh.triangles)) for mesh in meshes]).T
        triangles = np.concatenate([mesh.triangles for mesh in meshes])
        triangles += _compute_offsets(vertex_counts).astype(triangles.dtype).repeat(counts)[:, None]
        centres = np.sum([self._positions.take(corner, 0) for corner in triangles.T], 0)
        order = _compute_morton_order(centres, counts)
        leaf_counts = -(-counts // _TRIANGLES_PER_LEAF)
        slot_counts = leaf_counts * _TRIANGLES_PER_LEAF
        # Each mesh's last leaf is padded with copies of its last triangle.
        triangle_indices = np.minimum(
            _concatenate_ranges(_compute_offsets(counts), slot_counts), (counts.cumsum() - 1).repeat(slot_counts)
        )
        self._leaves = triangles.take(order.take(triangle_indices), 0).reshape(-1, 3 * _TRIANGLES_PER_LEAF)
        return leaf_counts

    def _build_tree(self, group: NDArray, leaf_counts: NDArray, leaf_boxes: NDArray) -> _Tree:
        instances = self._instances
        group = group[_compute_morton_order(instances.boxes[group].mean(1), np.array([len(group)]))]
        mesh = instances.mesh_index[group]
        instance_index = group.repeat(leaf_counts[mesh])
        mesh_leaf = _concatenate_ranges(_compute_offsets(leaf_counts)[mesh], leaf_counts[mesh])
        chunks = zip(_split_chunks(instance_index), _split_chunks(mesh_leaf), strict=True)
        rest_boxes = [
            transform_boxes(instances.rest_from_mesh[instance_indices], leaf_boxes[leaves])
            for instance_indices, leaves in chunks
        ]
        min_corners, max_corners = np.concatenate(rest_boxes, dtype=np.float32).transpose(1, 0, 2)
        object_ids = instances.object_id[instance_index].astype(np.int32)
        levels: list[_Level] = []
        while len(object_ids) > 1 or not levels:
            padding = (0, -len(object_ids) % _BRANCH_COUNT)  # filled with inverted boxes, which overlap nothing
            min_corners, max_corners = (
                np.pad(corners, (padding, (0, 0)), constant_values=fill).reshape(-1, _BRANCH_COUNT, 3).mT.copy()
                for corners, fill in ((min_corners, np.inf), (max_corners, -np.inf))
            )
            object_ids = np.pad(object_ids, padding, "edge").reshape(-1, _BRANCH_COUNT)
            levels.insert(0, _Level(min_corners, max_corners, object_ids))
            min_corners = min_corners.min(2)
            max_corners = max_corners.max(2)
            object_ids = np.where((object_ids == object_ids[:, :1]).all(1), object_ids[:, 0], 0)
        return _Tree(levels, instance_index, mesh_leaf)


def _compute_morton_order(points: NDArray, counts: NDArray) -> NDArray:
    """Sorts each run of `counts` points along a Morton curve through its own bounding cube."""
    low, high = (reducer.reduceat(points, _compute_offsets(counts)) for reducer in (np.minimum, np.maximum))
    scale = 1023 / np.maximum((high - low).max(1), 1e-20)
    spread_bits = np.sum([(np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10)], 0)
    keys = (np.arange(len(counts)) << 30).repeat(counts)
    for axis in range(3):
        cells = (points[:, axis] - low[:, axis].repeat(counts)) * scale.repeat(counts)
        keys |= spread_bits.take(cells.astype(np.intp), mode="clip") << axis
    return np.argsort(keys)


def _compute_bounds(points: NDArray) -> NDArray:
    """Returns the (n, 2, 3) bounding boxes of (n, points, 3) `points`."""
    points = np.ascontiguousarray(points.transpose(1, 0, 2))
    return np.stack([points.min(0), points.max(0)], 1)


def _split_chunks(rows: NDArray) -> list[NDArray]:
    return [rows[start : start + _LEAVES_PER_CHUNK] for start in range(0, len(rows), _LEAVES_PER_CHUNK)]


def _compute_offsets(counts: NDArray) -> NDArray:
    return counts.cumsum() - counts


def _concatenate_ranges(starts: NDArray, counts: NDArray) -> NDArray:
    """Concatenates `range(start, start + count)` for each of `starts` and `counts`."""
    return np.arange(counts.sum()) + (starts - _compute_offsets(counts)).repeat(counts)
