import pytest

from tests.painting import write_studio, write_tints
from tests.viewing import run_capture


@pytest.fixture
def capture_studio(tmp_path):
    """Returns a function that captures a run in the studio scene, with the three `write_tints` styles."""
    scene_path = write_studio(tmp_path / "studio.glb")
    style_options = list(write_tints(tmp_path))
    common_options = [
        "--scene",
        scene_path,
        "--start",
        "0,0,0",
        "--backend",
        "cpu",
        "--eye-size",
        "128x139",
        *style_options,
    ]
    common_options += ["--grain", "0", "--shape-cues", "0", "--share-folder", tmp_path / "shared"]

    def capture_run(name, *options, script=None):
        return run_capture(tmp_path / name, *common_options, *options, script=script)

    capture_run.options = common_options
    return capture_run
