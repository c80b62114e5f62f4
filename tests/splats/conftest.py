import pytest

from tests.splats.generated_scans import UPSIDE_DOWN, create_room_scan, write_scan
from viewer.scene.load import load_scene


@pytest.fixture(scope="package")
def room_scene(tmp_path_factory):
    """A closed room, stored with Y down as trainers write it."""
    return load_scene(
        write_scan(tmp_path_factory.mktemp("room") / "room.ply", create_room_scan().transform_by(UPSIDE_DOWN))
    )


@pytest.fixture(scope="package")
def yard_path(tmp_path_factory):
    """The room's floor and furniture, without walls or a ceiling."""
    splats = create_room_scan(has_walls=False).transform_by(UPSIDE_DOWN)
    return write_scan(tmp_path_factory.mktemp("yard") / "yard.ply", splats)


@pytest.fixture(scope="package")
def yard_scene(yard_path):
    return load_scene(yard_path)
