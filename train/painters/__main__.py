"""python -m train.painters NAME OUT.jpg"""

import argparse
from pathlib import Path

from train.painters import STYLE_GENERATORS, render_image
from viewer.core.errors import UserError
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY
from viewer.io.images import encode_image, get_image_format
from viewer.io.outputs import Outputs


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m train.painters", description="Generate a style image.")
    parser.add_argument("name", choices=STYLE_GENERATORS)
    parser.add_argument("out", type=Path, help="the image to write, such as models/ink.jpg")
    parser.add_argument("--seed", type=int, default=0, help="0 gives the shipped image")
    parser.add_argument("--overwrite", action="store_true", help="replace a file other than the shipped image")
    args = parser.parse_args(argv)
    try:
        image_format = get_image_format(args.out)
        is_shipped_file = args.out.resolve() == (SHIPPED_MODELS_DIRECTORY / f"{args.name}.jpg").resolve()
        outputs = Outputs([args.out], overwrite=args.overwrite or is_shipped_file)
        # Full-resolution chroma keeps small marks of opposite colours from bleeding into each other.
        outputs.write_file(
            args.out,
            encode_image(render_image(args.name, args.seed), image_format, quality=82, subsampling=0, optimize=True),
        )
    except (UserError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
