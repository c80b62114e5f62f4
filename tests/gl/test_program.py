import pytest
from OpenGL import GL

from viewer.gl.program import Program
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.multisample_target import ResolvePrograms


def test_a_misspelt_uniform_is_an_error_and_one_that_the_driver_dropped_is_not(gl):
    with Program("fade.comp") as program:
        program.use(slot=1)
        with pytest.raises(KeyError, match="solt"):
            program.use(solt=1)
    with GlTaskQueue() as gl_tasks:
        program = ResolvePrograms(False, gl_tasks).unstyled
        assert GL.glGetUniformLocation(program.name, "strength") == -1
        program.use(strength=0.5)
