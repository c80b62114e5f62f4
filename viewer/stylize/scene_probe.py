"""Draws the small unstyled views from which each style's colour grade is fitted."""

import numpy as np

from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.task_queue import GlTaskQueue
from viewer.motifs.grade import SceneProbe, SkyDetection, create_photo_probe
from viewer.render.gbuffer import GBuffer
from viewer.render.mesh_source import MeshSource
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.view_source import HistoryKey

_VIEW_SIZE = Size(80, 96)
_FOV = Fov(-1.0, 1.0, -1.2, 1.2)
_HEAD_POSITION = (0.0, 1.6, 0.0)


def draw_scene_probe(source: MeshSource, gl_tasks: GlTaskQueue) -> SceneProbe:
    """Four views that cover a full turn at the start. A worker may call this."""
    scope = gl_tasks.create_resource(ResourceScope)
    samples = gl_tasks.run_task(lambda: scope.own(MultisampleTarget(_VIEW_SIZE)))
    image = gl_tasks.run_task(GBuffer.allocate, scope, _VIEW_SIZE)
    views = []
    for yaw_deg in (0, 90, 180, 270):
        eye = Eye(create_look_pose(_HEAD_POSITION, yaw_deg), _FOV)
        snapshot = source.get_snapshot(0.0, (eye,), (None, None))
        gl_tasks.run_task(source.draw_view, snapshot, HistoryKey(0), range(_VIEW_SIZE.height), samples, image)
        views.append(
            (gl_tasks.run_task(image.read_colour), *gl_tasks.run_task(image.read_depth_and_object_ids, source.scene))
        )
    gl_tasks.run_task(scope.close)
    colour, depth, object_ids = (np.hstack(images) for images in zip(*views, strict=True))
    if source.scene.equirect:
        return create_photo_probe(colour, SkyDetection.IN_PANORAMA)
    sky_ids = [object_id for object_id, scene_object in enumerate(source.scene.objects) if scene_object.is_sky]
    probe = SceneProbe(colour, np.isinf(depth) | np.isin(object_ids, sky_ids), SkyDetection.BY_GEOMETRY)
    return probe._replace(sky_mesh_ids=(sky_ids[0], sky_ids[-1])) if sky_ids else probe
