"""Loads any image-to-image ONNX file, and determines its input requirements by probing it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx
import onnxruntime as ort
from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, ValueInfoProto

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.inference import graph
from viewer.inference.colour_transform import build_initial_model
from viewer.inference.range_check import check_ranges
from viewer.inference.style_files import Style
from viewer.inference.tensor_layout import RECURRENT_CHANNEL_COUNT, RGB_CHANNEL_COUNT, Range, TensorFormat, TensorLayout
from viewer.io.images import read_image

MAX_NET_BYTES = 512 << 20
MAX_FIXED_SIDE = 4096
SIDE_MULTIPLE_CANDIDATES = range(1, 65)
SIDE_MULTIPLE = 16  # required by the fast architecture
_PROBE_SIDE = 64
_MIN_SIDE = 32  # below this, the padding inside many nets is wider than the image


@dataclass(frozen=True)
class Net:
    style: Style
    model: ModelProto  # float32 NCHW input and output, regardless of the file's
    bgr: bool
    is_recurrent: bool = False  # its input includes the reprojected history
    side_multiple: int = 1  # the width and height must be multiples of this
    fixed_size: Size | None = None

    def get_tensor_formats(self, size: Size) -> tuple[TensorFormat, TensorFormat]:
        """Returns the (input, output) formats for an image of `size`."""
        size = size if self.fixed_size else pad_size(size, self.side_multiple)
        source = TensorFormat(size, self.input_layout, self.style.input_range, self.bgr)
        return source, replace(source, layout=TensorLayout(), value_range=self.style.output_range)

    @property
    def input_layout(self) -> TensorLayout:
        return TensorLayout(channels=RECURRENT_CHANNEL_COUNT if self.is_recurrent else RGB_CHANNEL_COUNT)


def pad_size(size: Size, multiple: int) -> Size:
    return Size(*(-(-max(side, _MIN_SIDE) // multiple) * multiple for side in size))


def summarise_error(error: Exception) -> str:
    """Returns the first line of an ONNX Runtime error, without its prefixes and limited in length."""
    line = (str(error).strip() or type(error).__name__).splitlines()[0].rpartition(" : ")[2]
    return line if len(line) <= 200 else f"...{line[-200:]}"


def load_net(style: Style) -> Net:
    if style.is_image_style and style.image_path:
        # Its requirements are known, and probing would cost a session for every new version.
        model = _read_model(style) if style.path.exists() else build_initial_model(read_image(style.image_path))
        graph.merge_memory_input(model)
        _normalise_io(model, style, RECURRENT_CHANNEL_COUNT)
        return Net(style, model, bgr=False, is_recurrent=True, side_multiple=SIDE_MULTIPLE)
    model = _read_model(style)
    is_recurrent = bool(model.graph.input) and graph.merge_memory_input(model)
    declared_size = _normalise_io(model, style, RECURRENT_CHANNEL_COUNT if is_recurrent else RGB_CHANNEL_COUNT)
    metadata = {entry.key.lower(): entry.value.lower() for entry in model.metadata_props}
    bgr = metadata.get("image.bitmappixelformat", "").startswith("bgr") if style.bgr is None else style.bgr
    net = Net(style, model, bgr, is_recurrent)
    try:
        session = _create_probe_session(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UserError(
            f"{style.path} cannot be run: {summarise_error(error)}\nExport it again, at opset 17."
        ) from error
    for candidate, sizes in _iter_size_constraints(net, declared_size):
        try:
            outputs = [_run_probe(session, net.input_layout, size, style.input_range) for size in sizes]
        except Exception as error:
            last_error = summarise_error(error)
            continue
        if outputs[0].shape[1] == 1:
            graph.append_node(model, "Concat", input_count=3, axis=1)  # greyscale output
        pattern = TensorFormat(sizes[0], value_range=(0, 1)).create_test_pattern()
        check_ranges(style, pattern, outputs[0], partial(_run_probe, session, net.input_layout, sizes[0]))
        return candidate
    raise UserError(
        f"{style.path} does not map an image to one of the same size: {last_error}.\n"
        f"Use a style net whose sides are fixed, or any multiple of a number up to {max(SIDE_MULTIPLE_CANDIDATES)}."
    )


def _iter_size_constraints(net: Net, declared_size: Size | None) -> Iterator[tuple[Net, list[Size]]]:
    """Yields `net` with each possible size constraint, the likeliest first, and the sizes that verify it."""
    for multiple in sorted(SIDE_MULTIPLE_CANDIDATES, key=lambda value: value.bit_count() > 1):
        # Consecutive multiples share no other factor. Each is tried on both axes, so none passes by chance.
        short_side = pad_size(Size(_PROBE_SIDE, _PROBE_SIDE), multiple).width
        yield (
            replace(net, side_multiple=multiple),
            [Size(short_side + multiple, short_side), Size(short_side, short_side + multiple)],
        )
        if multiple == max(SIDE_MULTIPLE_CANDIDATES) and declared_size and max(declared_size) <= MAX_FIXED_SIDE:
            yield replace(net, fixed_size=declared_size), [declared_size]


def _run_probe(session: ort.InferenceSession, layout: TensorLayout, size: Size, value_range: Range) -> NDArray:
    (output,) = session.run(
        None, {session.get_inputs()[0].name: TensorFormat(size, layout, value_range).create_test_pattern()}
    )
    if output.shape not in [(1, channel_count, size.height, size.width) for channel_count in (1, 3)]:
        raise ValueError("its output is not the size of its input")
    return output


def _read_model(style: Style) -> ModelProto:
    directory = style.path.parent
    nbytes = style.path.stat().st_size
    try:
        if nbytes <= MAX_NET_BYTES:
            model = onnx.load(style.path, format="protobuf", load_external_data=False)
            nbytes += sum(_iter_external_data_sizes(model, directory))
        if nbytes <= MAX_NET_BYTES:
            onnx.load_external_data_for_model(model, str(directory))
    except Exception as error:
        fix_hint = (
            "Delete its directory, and the style is trained again."
            if style.is_image_style
            else "Copy or export it again."
        )
        raise UserError(f"{style.path} is not a valid ONNX file ({summarise_error(error)}).\n{fix_hint}") from error
    if nbytes > MAX_NET_BYTES:
        raise UserError(f"{style.path} is over {MAX_NET_BYTES >> 20} MB, with all its weights. Use a smaller net.")
    if not model.graph.node or not model.graph.output:
        raise UserError(f"{style.path} contains an empty graph.\nCopy or export it again.")
    return model


def _iter_external_data_sizes(message: Message, directory: Path) -> Iterator[int]:
    """Yields the bytes that each tensor, at any depth, would read from another file. Their ranges may overlap."""
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _iter_external_data_sizes(child, directory)
    elif message.data_location == TensorProto.EXTERNAL:
        data_info = onnx.external_data_helper.ExternalDataInfo(message)
        yield max(0, data_info.length or (directory / data_info.location).stat().st_size - (data_info.offset or 0))


def _get_dimensions(value: ValueInfoProto) -> list[int]:
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def _normalise_io(model: ModelProto, style: Style, channels: int) -> Size | None:
    """Leaves one float32 NCHW input and one output, of dynamic size. Returns the size that the file declared."""
    model_graph = model.graph
    # Old files list their weights as inputs, which keeps ONNX Runtime from treating them as constants.
    initializer_names = {tensor.name for tensor in model_graph.initializer}
    inputs = [copy.deepcopy(value) for value in model_graph.input if value.name not in initializer_names]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs)
        raise UserError(
            f"{style.path} needs {len(inputs)} inputs ({names}).\nExport it with the image as its only input."
        )
    del model_graph.input[:], model_graph.output[1:]
    model_graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)

    input_shape = _get_dimensions(model_graph.input[0])
    output_shape = _get_dimensions(model_graph.output[0])
    if len(input_shape) != 4 or not ({input_shape[1], input_shape[3]} & {0, 3}):
        raise UserError(f"{style.path} takes shape {input_shape}, which is not an RGB image.\nExport it for 1x3xHxW.")
    channels_last = input_shape[3] == 3 and input_shape[1] != 3
    if channels_last:
        graph.prepend_node(model, "Transpose", perm=graph.TO_CHANNELS_LAST)
    if output_shape[1:2] not in ([1], [3]) and (output_shape[3:] in ([1], [3]) or channels_last):
        graph.append_node(model, "Transpose", perm=graph.TO_CHANNELS_FIRST)
    if (element_type := model_graph.input[0].type.tensor_type.elem_type) != TensorProto.FLOAT:
        graph.prepend_node(model, "Cast", TensorProto.FLOAT, to=element_type)
    if model_graph.output[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        graph.append_node(model, "Cast", TensorProto.FLOAT, to=TensorProto.FLOAT)
    graph.set_io_shapes(model, [1, channels, "height", "width"], [1, "colours", "new height", "new width"])
    height, width = input_shape[1:3] if channels_last else input_shape[2:]
    return Size(width, height) if width and height else None


def _create_probe_session(model: ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # probes are expected to fail
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
