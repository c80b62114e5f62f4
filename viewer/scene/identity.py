"""Identifies a scene by its content, independently of its name, path, materials, origin and placement."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from viewer.io.outputs import compute_digest
from viewer.scene.data import Mesh, Scene, SceneObject
from viewer.scene.equirect import EquirectMedia
from viewer.scene.triangles import find_nearest_to_origin

_MOMENT_TOLERANCE = 5e-4  # in standard deviations; covers the rounding of an export
_MIN_AXIS_RATIO = 0.01  # lower bound on an axis's standard deviation, relative to the largest
_LANDMARK_COUNT = 64
_LANDMARK_TOLERANCE = 1e-4  # relative to the largest standard deviation
_MIN_LANDMARK_FRACTION = 0.5
_MIN_THUMBNAIL_CORRELATION = 0.95
_CHUNK_SIZE = 1 << 14
_FILE_SAMPLE_COUNT = 16
_FILE_SAMPLE_BYTES = 1 << 18
_CANDIDATE_TRIANGLE_COUNT = 16


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Geometry is described in the scene file's coordinates, by the distribution of its triangles' corners.

    That distribution does not change when an exporter reorders triangles, splits vertices or regroups materials.
    Unlike a hash, its moments can be compared with a tolerance.
    """

    triangle_count: int = 0
    centroid: NDArray = field(default_factory=lambda: np.zeros(3))
    deviations: NDArray = field(default_factory=lambda: np.ones(3))  # standard deviation along each axis
    moments: NDArray = field(default_factory=lambda: np.zeros((4, 4, 4)))  # standardised, homogeneous, to order 3
    landmarks: NDArray = field(default_factory=lambda: np.zeros(0))  # sampled vertices, or a thumbnail of 360° media
    digests: tuple[str, ...] = ()  # of splats or 360° media; any one identifies it

    def is_same_content(self, other: "Fingerprint") -> bool:
        """Whether both describe the same content, up to a translation."""
        if self.digests or other.digests:
            return not set(self.digests).isdisjoint(other.digests)
        return (
            self.triangle_count == other.triangle_count
            and np.allclose(other.deviations, self.deviations, rtol=_MOMENT_TOLERANCE, atol=0)
            and np.allclose(other.moments, self.moments, rtol=_MOMENT_TOLERANCE, atol=_MOMENT_TOLERANCE)
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: str) -> "Fingerprint":
        """Raises ValueError, TypeError or LookupError if `text` is malformed."""
        values = json.loads(text)
        shapes = {"centroid": (3,), "deviations": (3,), "moments": (4, 4, 4), "landmarks": (-1,)}
        arrays = {name: np.array(values[name], float).reshape(shape) for name, shape in shapes.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("the fingerprint has a non-finite value")
        return cls(int(values["triangle_count"]), digests=tuple(map(str, values["digests"])), **arrays)


_fingerprint_cache: WeakKeyDictionary[Scene, Fingerprint] = WeakKeyDictionary()


def get_fingerprint(scene: Scene) -> Fingerprint:
    if scene not in _fingerprint_cache:
        if scene.equirect:
            _fingerprint_cache[scene] = _describe_media(next(iter(scene.files)), scene.equirect)
        elif scene.splat_scan:
            _fingerprint_cache[scene] = Fingerprint(digests=(scene.splat_scan.digest,))
        else:
            _fingerprint_cache[scene] = _describe_geometry(scene)
    return _fingerprint_cache[scene]


def is_revision_of(scene: Scene, earlier: Fingerprint) -> bool:
    """Whether `scene` could be an edit of `earlier`: most vertices are unmoved, or the image is only retouched."""
    current = get_fingerprint(scene)
    if len(current.landmarks) != len(earlier.landmarks) or not len(current.landmarks):
        return False
    if scene.equirect:
        with np.errstate(all="ignore"):
            return bool(np.corrcoef(current.landmarks, earlier.landmarks)[0, 1] > _MIN_THUMBNAIL_CORRELATION)
    from scipy.spatial import KDTree

    tree = KDTree(earlier.landmarks.reshape(-1, 3))
    tolerance = _LANDMARK_TOLERANCE * current.deviations.max()
    is_found = np.zeros(_LANDMARK_COUNT + 1, bool)  # KDTree.query reports a miss as the last index
    for mesh, file_from_mesh in zip(*_list_instances(scene), strict=True):
        is_found[tree.query(transform_points(file_from_mesh, mesh.positions), distance_upper_bound=tolerance)[1]] = True
    # A repeated landmark is found under only one of its indices.
    return bool(is_found[tree.query(tree.data)[1]].mean() >= _MIN_LANDMARK_FRACTION)


def find_nearest_objects(objects: Sequence[SceneObject], points: NDArray, max_distances: NDArray) -> NDArray[np.intp]:
    """For each rest-space point, the index in `objects` of the nearest surface within its maximum distance, or -1."""
    from scipy.spatial import KDTree

    nearest = np.full(len(points), -1)
    distances = np.array(max_distances, float)
    for object_index, scene_object in enumerate(objects):
        for mesh in scene_object.meshes:
            vertices = transform_points(scene_object.rest_from_object, mesh.positions)
            box_distances = np.maximum(vertices.min(0) - points, points - vertices.max(0)).max(1)
            candidates = np.flatnonzero(box_distances < distances)
            if not len(candidates) or not len(mesh.triangles):
                continue
            triangles = vertices[mesh.triangles]
            tree = KDTree(triangles.mean(1), balanced_tree=False)
            count = min(_CANDIDATE_TRIANGLE_COUNT, len(triangles))
            for chunk in np.array_split(candidates, 1 + len(candidates) // _CHUNK_SIZE):
                neighbours = tree.query(points[chunk], count)[1].reshape(len(chunk), count)
                offsets = find_nearest_to_origin((triangles[neighbours] - points[chunk, None, None]).reshape(-1, 3, 3))
                chunk_distances = np.linalg.norm(offsets, axis=1).reshape(-1, count).min(1)
                nearest[chunk[chunk_distances < distances[chunk]]] = object_index
                distances[chunk] = np.minimum(distances[chunk], chunk_distances)
    return nearest


def transform_points(matrix: NDArray, points: NDArray) -> NDArray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _list_instances(scene: Scene) -> tuple[list[Mesh], NDArray]:
    """The meshes that the scene's file draws, and the file-from-mesh matrix of each."""
    objects = scene.objects[:-1] if scene.has_generated_ground else scene.objects
    instances = [
        (mesh, scene_object.rest_from_object)
        for scene_object in objects
        for mesh in scene_object.meshes
        if len(mesh.triangles)
    ]
    rest_from_meshes = np.array([matrix for _, matrix in instances]).reshape(-1, 4, 4)
    return [mesh for mesh, _ in instances], np.linalg.inv(scene.rest_from_file) @ rest_from_meshes


def _describe_geometry(scene: Scene) -> Fingerprint:
    meshes, file_from_meshes = _list_instances(scene)
    if not meshes:
        return Fingerprint()
    mesh_moments = {mesh: _sum_moments(mesh) for mesh in dict.fromkeys(meshes)}
    # Sums are taken about a vertex, since cubes of map coordinates would exhaust a double's precision.
    first_vertices = np.array([mesh.positions[0] for mesh in meshes], float)
    matrices = file_from_meshes.copy()
    matrices[:, :3, 3] += np.einsum("nij,nj->ni", matrices[:, :3, :3], first_vertices)
    origin = matrices[0, :3, 3].copy()
    matrices[:, :3, 3] -= origin
    sums = _transform_moments(matrices, np.array([mesh_moments[mesh] for mesh in meshes])).sum(0)
    moments = sums / sums[3, 3, 3]
    mean = moments[:3, 3, 3]
    deviations = np.sqrt((moments[:3, :3, 3].diagonal() - mean**2).clip(1e-30))
    deviations = deviations.clip(_MIN_AXIS_RATIO * deviations.max())
    standardise = np.diag([*1 / deviations, 1])
    standardise[:3, 3] = -mean / deviations
    return Fingerprint(
        sum(len(mesh.triangles) for mesh in meshes),
        origin + mean,
        deviations,
        _transform_moments(standardise[None], moments[None])[0],
        _sample_landmarks(meshes, file_from_meshes),
    )


def _sum_moments(mesh: Mesh) -> NDArray:
    """The sum of p ⊗ p ⊗ p over all triangle corners, where p is homogeneous and relative to the first vertex."""
    weights = np.bincount(mesh.triangles.ravel(), minlength=len(mesh.positions))
    sums = np.zeros((16, 4))
    for start in range(0, len(weights), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        points = np.ones((4, len(weights[chunk])))
        points[:3] = mesh.positions[chunk].T
        points[:3] -= mesh.positions[0, :, None]
        sums += (points[:, None] * (points * weights[chunk])).reshape(16, -1) @ points.T
    return sums.reshape(4, 4, 4)


def _transform_moments(matrices: NDArray, moments: NDArray) -> NDArray:
    for _ in range(3):  # each pass transforms one axis of the tensor and moves it to the end
        moments = (moments.reshape(-1, 4, 16).mT @ matrices.mT).reshape(-1, 4, 4, 4)
    return moments


def _sample_landmarks(meshes: list[Mesh], file_from_meshes: NDArray) -> NDArray:
    """Every mesh of the file has the same weight, so that removing one dense object still counts as an edit."""
    starts = np.flatnonzero([mesh.cluster_index == 0 for mesh in meshes])
    cluster_counts = np.diff(starts, append=len(meshes))
    rng = np.random.default_rng(0)
    landmarks = []
    for start_index in np.arange(_LANDMARK_COUNT) * len(starts) // _LANDMARK_COUNT:
        index = starts[start_index] + rng.integers(cluster_counts[start_index])
        mesh = meshes[index]
        vertex_index = mesh.triangles.flat[rng.integers(mesh.triangles.size)]
        landmarks.append(transform_points(file_from_meshes[index], mesh.positions[vertex_index]))
    return np.ravel(landmarks)


def _describe_media(path: Path, media: EquirectMedia) -> Fingerprint:
    pixels = media.first_frame.pixels
    digests = [_digest_file_samples(path)]
    if not media.video_path:  # a photo's pixels outlast an edit of its metadata; videos may share a first frame
        digests.append(compute_digest(pixels[::5, ::5].tobytes()))
    rows = np.linspace(0, pixels.shape[0] - 1, 48).astype(int)
    columns = np.linspace(0, pixels.shape[1] - 1, 96).astype(int)
    thumbnail = pixels[np.ix_(rows, columns)][..., :3].reshape(12, 4, 24, 4, 3).mean((1, 3))
    return Fingerprint(landmarks=thumbnail.round().ravel(), digests=tuple(digests))


def _digest_file_samples(path: Path) -> str:
    """Hashes the file's size and evenly spaced blocks, since a video may be many gigabytes."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        hasher = hashlib.sha256(str(size).encode())
        for offset in range(0, size, max(size // _FILE_SAMPLE_COUNT, _FILE_SAMPLE_BYTES)):
            file.seek(offset)
            hasher.update(file.read(_FILE_SAMPLE_BYTES))
    return hasher.hexdigest()
