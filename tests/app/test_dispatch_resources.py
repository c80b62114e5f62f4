"""A compute pass names every resource that it uses, so it never depends on a binding left by an earlier pass."""

import ctypes
import functools
import re

from OpenGL import GL
from OpenGL.raw.GL.VERSION import GL_4_3 as raw

from tests.app.skinned_scene import STYLE_OVERRIDE_OPTIONS, build_interaction_script, write_skinned_scene
from tests.painting import write_tints
from tests.viewing import run_capture
from viewer.gl.program import Program

OPAQUE_TYPE_PATTERN = re.compile(r"GL_((UNSIGNED_)?INT_)?(SAMPLER|IMAGE)_([123]D|BUFFER|CUBE)")
OPAQUE_TYPES = {int(getattr(GL, name)) for name in dir(GL) if OPAQUE_TYPE_PATTERN.match(name)}


def query_active_resources(program):
    """Returns the names of the samplers, images, uniform blocks and storage blocks that the driver reports."""
    names = set()
    for interface in (GL.GL_UNIFORM, GL.GL_UNIFORM_BLOCK, GL.GL_SHADER_STORAGE_BLOCK):
        resource_count = ctypes.c_int()
        raw.glGetProgramInterfaceiv(program.name, interface, GL.GL_ACTIVE_RESOURCES, ctypes.byref(resource_count))
        for index in range(resource_count.value):
            if interface == GL.GL_UNIFORM and GL.glGetActiveUniform(program.name, index)[2] not in OPAQUE_TYPES:
                continue
            name = ctypes.create_string_buffer(256)
            raw.glGetProgramResourceName(program.name, interface, index, len(name), None, name)
            names.add(name.value.decode())
    return names


def test_every_active_resource_is_named_in_its_dispatch(tmp_path, monkeypatch):
    get_active_resources = functools.cache(query_active_resources)
    dispatch = Program.dispatch
    active_by_shader = {}
    unnamed_resources = set()

    def dispatch_and_check(program, size, *, reads, writes, **uniforms):
        dispatch(program, size, reads=reads, writes=writes, **uniforms)
        (shader_file,) = program._shader_files
        active = active_by_shader[shader_file] = get_active_resources(program)
        unnamed_resources.update((shader_file, name) for name in active - {*reads, *writes})

    monkeypatch.setattr(Program, "dispatch", dispatch_and_check)
    options = ["--scene", write_skinned_scene(tmp_path / "room.glb"), "--start", "0,0,0", *STYLE_OVERRIDE_OPTIONS]
    options += [*write_tints(tmp_path), "--backend", "cpu", "--eye-size", "48x48"]
    capture = run_capture(tmp_path / "run", *options, script=build_interaction_script())
    assert any(state["menu"] for state in capture.states)
    assert capture.states[-1]["target"] == "brush"
    assert {"skinning.comp", "style_mask.comp", "overlay_quad.comp"} <= active_by_shader.keys()
    assert all(active_by_shader.values())
    assert unnamed_resources == set()
