"""The command line of a scene generator."""

import argparse
from collections.abc import Callable
from pathlib import Path

from viewer.core.errors import UserError
from viewer.io.outputs import Outputs


def run_build_command(scene_name: str, build_glb: Callable[[], bytes]) -> None:
    parser = argparse.ArgumentParser(
        prog=f"python -m viewer.scenes.{scene_name}",
        description=f"Builds {scene_name}.glb. The output is deterministic for given library versions.",
    )
    parser.add_argument("out", type=Path, metavar="OUT.glb")
    parser.add_argument("--overwrite", action="store_true", help="replace a file other than the shipped scene")
    arguments = parser.parse_args()
    is_shipped_file = arguments.out.resolve() == Path(__file__).resolve().parents[1] / f"{scene_name}.glb"
    try:
        outputs = Outputs([arguments.out], overwrite=arguments.overwrite or is_shipped_file)
        outputs.write_file(arguments.out, build_glb())
    except UserError as error:
        parser.error(str(error))
