"""Gives a fast net an image's palette without training, by folding an affine colour transform into its weights.

The starter model outputs a canonical palette, so it encodes only stroke structure, which styles have in common.
"""

from typing import NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, numpy_helper
from PIL import Image

from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY

STARTER_MODEL_PATH = SHIPPED_MODELS_DIRECTORY / "starter.net"  # ONNX; the suffix hides it from style discovery
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# The canonical palette: its mean, and standard deviations in luma and two chroma axes, in 8-bit levels.
_CANONICAL_MEAN = 128.0
_CANONICAL_STD = (50.0, 20.0, 20.0)
_MIN_STD = (10.0, 2.0, 2.0)  # keeps the scene visible and the transform invertible for a uniform image
_LUMA_CHROMA_FROM_RGB = np.array([LUMA_WEIGHTS, np.array([1, -1, 0]) / 2**0.5, np.array([1, 1, -2]) / 6**0.5])
_SAMPLE_SIZE = (256, 256)


class ColourTransform(NamedTuple):
    matrix: NDArray[np.floating]
    offset: NDArray[np.floating]

    def compute_inverse(self) -> "ColourTransform":
        inverse = np.linalg.inv(self.matrix)
        return ColourTransform(inverse, -inverse @ self.offset)


def fit_colour_transform(image: Image.Image) -> ColourTransform:
    """Maps the canonical palette to that of `image`. Luma maps to luma, plus the chroma correlated with it there."""
    colours = np.asarray(image.resize(_SAMPLE_SIZE, Image.Resampling.BOX), np.float64).reshape(-1, 3)
    covariance = np.cov(_LUMA_CHROMA_FROM_RGB @ colours.T) + np.diag(np.square(_MIN_STD))
    root = np.linalg.cholesky(covariance)
    # Of all square roots of the chroma covariance, the symmetric one rotates hues least.
    axes, singular_values, _ = np.linalg.svd(root[1:, 1:])
    root[1:, 1:] = axes * singular_values @ axes.T
    matrix = np.linalg.solve(_LUMA_CHROMA_FROM_RGB, root / _CANONICAL_STD @ _LUMA_CHROMA_FROM_RGB)
    return ColourTransform(matrix, colours.mean(0) - _CANONICAL_MEAN * matrix.sum(1))


def apply_colour_transform(model: ModelProto, transform: ColourTransform) -> None:
    """Folds `transform`, in place, into a recurrent net exported by `stylevr-train`."""
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    first_conv_weights, *_, last_conv_weights = (node.input[1:] for node in model.graph.node if node.op_type == "Conv")
    input_kernel, kernel, bias = (
        numpy_helper.to_array(initializers[name]).astype(np.float64)
        for name in (first_conv_weights[0], *last_conv_weights)
    )
    # The history input must keep its gain, or strokes would grow or fade with each result.
    input_kernel[:, 3:6] /= np.dot(LUMA_WEIGHTS, transform.matrix.sum(1))
    kernel = (transform.matrix @ kernel.reshape(3, -1)).reshape(kernel.shape)
    bias = (transform.matrix @ bias.reshape(3, -1) + transform.offset[:, None]).ravel()
    for name, values in zip((first_conv_weights[0], *last_conv_weights), (input_kernel, kernel, bias), strict=True):
        initializers[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))


def build_initial_model(image: Image.Image) -> ModelProto:
    """Returns the model from which fine-tuning on `image` starts."""
    model = onnx.load(STARTER_MODEL_PATH, format="protobuf")
    apply_colour_transform(model, fit_colour_transform(image))
    return model
