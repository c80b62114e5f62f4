"""ONNX export and import of nets: float32 NCHW with dynamic height and width, and one node per layer."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from train.models.networks import Conv, Residual, is_recurrent_net
from viewer.inference.graph import MEMORY_INPUT

OPSET = 17  # from 19 on, some releases of ONNX Runtime have no CUDA kernel for Pad and Resize
IR_VERSION = 8


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *inputs: str | Tensor, **attributes: object) -> str:
        name = f"{operator}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{name}_{index}" for index, value in enumerate(inputs)]
        self.constants += [
            numpy_helper.from_array(value.detach().cpu().numpy(), constant)
            for constant, value in zip(names, inputs, strict=True)
            if isinstance(value, Tensor)
        ]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def add_conv(self, source: str, weight: Tensor, bias: Tensor, stride: int, padding: int) -> str:
        shape = list(weight.shape[2:])
        return self.add_node("Conv", source, weight, bias, kernel_shape=shape, strides=[stride] * 2, pads=[padding] * 4)

    def add_memory_input(self, image: str) -> str:
        """Concatenates the memory input to `image`.

        It defaults to one zero pixel, broadcast to the size of `image`, so that any tool can run the net on an image
        alone.
        """
        self.constants.append(numpy_helper.from_array(np.zeros((1, 4, 1, 1), np.float32), MEMORY_INPUT))
        return self.add_node(
            "Concat", image, self.add_node("Expand", MEMORY_INPUT, self.add_node("Shape", image, start=2)), axis=1
        )

    def add_layer(self, layer: nn.Module, source: str) -> str:
        """Appends the nodes of `layer`, which reads the value named `source`. Returns the name of its output."""
        match layer:
            case nn.Sequential():
                result = source
                for child in layer:
                    result = self.add_layer(child, result)
                return self.add_node("Add", source, result) if isinstance(layer, Residual) else result
            case Conv():
                return self.add_conv(source, *layer.get_effective_weights(), layer.stride, layer.padding)
            case nn.Conv2d(bias=Tensor() as bias):
                return self.add_conv(source, layer.weight, bias, layer.stride[0], 0)
            case nn.ReLU():
                return self.add_node("Relu", source)
            case nn.PixelShuffle():
                return self.add_node("DepthToSpace", source, blocksize=layer.upscale_factor, mode="CRD")
            case nn.GroupNorm():
                return self.add_node("InstanceNormalization", source, layer.weight, layer.bias, epsilon=layer.eps)
            case nn.ReflectionPad2d():
                return self.add_node("Pad", source, torch.tensor([0, 0, *layer.padding[:2]] * 2), mode="reflect")
            case nn.Upsample():
                scales = torch.tensor([1, 1, layer.scale_factor, layer.scale_factor], dtype=torch.float32)
                return self.add_node("Resize", source, "", scales, mode="nearest")
        raise TypeError(f"{layer} cannot be exported to ONNX")


def export_onnx(net: nn.Module) -> bytes:
    graph = _GraphBuilder()
    graph.add_layer(net, graph.add_memory_input("input") if is_recurrent_net(net) else "input")
    graph.nodes[-1].output[0] = "output"
    image_shape: list[int | str] = [1, 3, "height", "width"]
    inputs = [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, image_shape)]
    outputs = [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, image_shape)]
    if is_recurrent_net(net):
        memory_shape: list[int | str] = [1, 4, "memory height", "memory width"]
        inputs.append(helper.make_tensor_value_info(MEMORY_INPUT, onnx.TensorProto.FLOAT, memory_shape))
    model = helper.make_model(
        helper.make_graph(graph.nodes, "style", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="stylevr-train",
    )
    return model.SerializeToString()


def load_onnx_weights(net: nn.Module, model: onnx.ModelProto) -> None:
    """Loads into a fast net the weights of a `model` from `export_onnx`. Raises ValueError for any other model."""
    initializers = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    conv_tensors = [
        [initializers.get(name) for name in node.input[1:]] for node in model.graph.node if node.op_type == "Conv"
    ]
    layers = [layer for layer in net.modules() if isinstance(layer, Conv)]

    def get_shapes(tensors: Sequence[Tensor | None]) -> list[object]:
        """Omits the input channel count, which is higher in a recurrent net."""
        return [tensor is not None and (*tensor.shape[:1], *tensor.shape[2:]) for tensor in tensors]

    if list(map(get_shapes, conv_tensors)) != [get_shapes(layer.get_effective_weights()) for layer in layers]:
        raise ValueError("the Conv weight shapes of model and net differ")
    for layer, tensors in zip(layers, conv_tensors, strict=True):
        layer.set_effective_weights(*(tensor for tensor in tensors if tensor is not None))


def measure_export_error(model: bytes, net: nn.Module, image: Tensor) -> float:
    """Returns the maximum difference, in 8-bit levels, between the outputs of ONNX Runtime and torch.

    `net` must be on the CPU.
    """
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns about every input that has a default value
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    inputs = zip(("input", MEMORY_INPUT), image.tensor_split([3], 1), strict=True)
    (onnx_output,) = session.run(None, {name: tensor.contiguous().numpy() for name, tensor in inputs if tensor.numel()})
    with torch.no_grad():
        return float(np.abs(onnx_output - net(image).numpy()).max())
