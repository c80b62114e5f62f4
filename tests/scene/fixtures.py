import pytest

from viewer.scene import load
from viewer.scene.data import Lighting


@pytest.fixture(autouse=True)
def use_default_lighting(monkeypatch):
    """Skips the ambient occlusion volumes, which take most of a small scene's load time, in each importing module."""
    monkeypatch.setattr(load, "choose_lighting", lambda objects, lights: Lighting())
