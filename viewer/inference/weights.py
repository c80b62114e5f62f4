"""The weights of a net that is still training. They are graph inputs, packed into one buffer.

An update is therefore one GPU copy: no session is built, no memory is allocated and no CUDA graph is recaptured.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, helper, numpy_helper

_ALIGNMENT_BYTES = 256  # the alignment of cudaMalloc, on which cuDNN's kernels rely


@dataclass(frozen=True, eq=False)
class Weights:
    packed: NDArray[np.floating]
    tensors: dict[str, NDArray[np.floating]]  # views of `packed`, by name

    def get_offset_bytes(self, name: str) -> int:
        return self.tensors[name].ctypes.data - self.packed.ctypes.data


def pack_weights(model: ModelProto, dtype: type[np.floating]) -> Weights:
    """Packs the initializers of `model`. Models of the same architecture get the same offsets."""
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    alignment = _ALIGNMENT_BYTES // np.dtype(dtype).itemsize
    starts = np.cumsum([0, *(-(-array.size // alignment) * alignment for array in arrays.values())])
    packed = np.zeros(starts[-1], dtype)
    tensors = {}
    for (name, array), start in zip(arrays.items(), starts, strict=False):
        tensors[name] = packed[start : start + array.size].reshape(array.shape)
        tensors[name][:] = array
    return Weights(packed, tensors)


def interpolate_weights(old: Weights, new: Weights, step_count: int) -> list[Weights]:
    """Returns `step_count` linear steps that end with `new`. Colours respond at once, so a single step would flash."""
    start, end = (weights.packed.astype(np.float32) for weights in (old, new))
    steps = []
    for fraction in np.arange(1, step_count, dtype=np.float32) / step_count:
        packed = (start + fraction * (end - start)).astype(new.packed.dtype)
        tensors = {
            name: np.ndarray(tensor.shape, tensor.dtype, packed, new.get_offset_bytes(name))
            for name, tensor in new.tensors.items()
        }
        steps.append(Weights(packed, tensors))
    return [*steps, new]


def convert_initializers_to_inputs(model: ModelProto) -> None:
    """Replaces the initializers of `model` with inputs, appended after the existing ones."""
    graph = model.graph
    initializer_names = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.value_info if value.name in initializer_names]:
        graph.value_info.remove(value)
    for tensor in graph.initializer:
        graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    del graph.initializer[:]
