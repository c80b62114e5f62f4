import pytest
from OpenGL import GL

from viewer.core.directories import get_cache_directory
from viewer.gl import program as program_module
from viewer.gl import program_cache
from viewer.gl.program import Program

pytestmark = pytest.mark.fresh_gl_context


def build_program():
    """Returns whether the program was compiled from source."""
    with Program("fade.comp") as program:
        program.use(slot=1)
        is_compiled = bool(GL.glGetProgramiv(program.name, GL.GL_ATTACHED_SHADERS))
    program_cache._writer.submit(int).result()
    return is_compiled


@pytest.fixture
def cache_path(gl):
    if not GL.glGetIntegerv(GL.GL_NUM_PROGRAM_BINARY_FORMATS):
        pytest.skip("this driver has no program binary format")
    assert build_program()
    (path,) = (get_cache_directory() / "programs").iterdir()
    return path


def test_a_program_is_compiled_only_once(cache_path):
    assert not build_program()


def test_a_truncated_cache_file_is_replaced(cache_path):
    cache_path.write_bytes(cache_path.read_bytes()[:-9])
    assert build_program()
    assert not build_program()


def test_a_changed_shader_is_compiled_again(cache_path, monkeypatch):
    read_source = program_module._read_source
    monkeypatch.setattr(program_module, "_read_source", lambda name: read_source(name) + "\n// changed\n")
    assert build_program()


def test_a_compile_error_names_the_file(gl, monkeypatch):
    monkeypatch.setattr(program_module, "_read_source", lambda name: "not GLSL\n")
    with pytest.raises(RuntimeError, match=r"(?s)fade\.comp.*error"):
        build_program()
