"""Tiny ONNX nets whose output is known."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

DYNAMIC_SHAPE = (1, 3, "height", "width")


def write_net(
    path,
    nodes,
    weights=None,
    shape=DYNAMIC_SHAPE,
    element_type=TensorProto.FLOAT,
    opset=17,
    extra_inputs=(),
    metadata=None,
):
    """Writes a net whose `nodes` map the input "in" to the output "out". Returns `path`."""
    inputs = [helper.make_tensor_value_info(name, element_type, shape) for name in ("in", *extra_inputs)]
    initializers = [numpy_helper.from_array(np.asarray(values), name) for name, values in (weights or {}).items()]
    graph = helper.make_graph(
        nodes, "net", inputs, [helper.make_tensor_value_info("out", element_type, [None] * 4)], initializers
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_affine_net(path, gains, offsets=(0, 0, 0), **options):
    """Multiplies each channel by its gain and adds its offset."""
    weights = {"w": np.diag(gains).astype(np.float32).reshape(3, 3, 1, 1), "b": np.array(offsets, np.float32)}
    return write_net(path, [helper.make_node("Conv", ["in", "w", "b"], ["out"])], weights, **options)


def write_pixel_shuffle_net(path, seed=0, kernel=8, block=4, mode="CRD", pad=2, channels=16):
    """The structure of a fast net, with random weights: a strided convolution first, and DepthToSpace last."""
    rng = np.random.default_rng(seed)
    weights = {
        "w1": rng.normal(0, 0.5 / kernel, (channels, 3, kernel, kernel)),
        "w2": rng.normal(0, 0.08 / channels**0.5, (3 * block**2, channels, 3, 3)),
        "b2": rng.uniform(100, 150, 3 * block**2),
    }
    nodes = [
        helper.make_node("Conv", ["in", "w1"], ["a"], strides=[block] * 2, pads=[pad] * 4),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w2", "b2"], ["c"], pads=[1] * 4),
        helper.make_node("DepthToSpace", ["c"], ["out"], blocksize=block, mode=mode),
    ]
    return write_net(path, nodes, {name: values.astype(np.float32) for name, values in weights.items()})


def write_unstable_net(path):
    """Like a real style, its output changes strongly with a small change of input. Its blue channel is 0."""
    rng = np.random.default_rng(1)
    blur = np.outer(*[np.hanning(7)[1:-1]] * 2)
    weights = {
        "w1": np.broadcast_to(blur / blur.sum() / 3, (3, 3, 5, 5)) * rng.uniform(0.9, 1.1, (3, 1, 1, 1)),
        "w2": np.eye(3)[..., None, None] * blur / blur.sum() * np.reshape([200, 200, 0], (3, 1, 1, 1)),
        "b2": np.array([128, 128, 0]),
    }
    nodes = [
        helper.make_node("Conv", ["in", "w1"], ["a"], pads=[2] * 4),
        helper.make_node("Sin", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w2", "b2"], ["out"], pads=[2] * 4),
    ]
    return write_net(path, nodes, {name: values.astype(np.float32) for name, values in weights.items()})


def run_reference(path, image):
    """Runs the net on an (H, W, 3) `image` with ONNX Runtime alone, bypassing the viewer's code."""
    model = onnx.load(path)
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    tensor = np.asarray(image, np.float32).transpose(2, 0, 1)[None]
    return session.run(None, {session.get_inputs()[0].name: tensor})[0][0].transpose(1, 2, 0).clip(0, 255)


def write_recurrent_net(path):
    """Outputs its history where the confidence is high, and elsewhere the output of `write_unstable_net`."""
    graph = onnx.load(write_unstable_net(path)).graph
    nodes = graph.node
    nodes[0].input[0] = "image"
    nodes[-1].output[0] = "stylized"
    selectors = {"image": np.eye(3, 7), "history": np.eye(3, 7, 3), "confidence": np.eye(7)[[6] * 3] / 255}
    weights = {f"select {name}": values.astype(np.float32)[..., None, None] for name, values in selectors.items()}
    weights |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [
        helper.make_node("Shape", ["in"], ["size"], start=2),
        helper.make_node("Expand", ["memory", "size"], ["expanded"]),
        helper.make_node("Concat", ["in", "expanded"], ["joined"], axis=1),
        *(helper.make_node("Conv", ["joined", f"select {name}"], [name]) for name in selectors),
        *nodes,
        helper.make_node("Sub", ["image", "stylized"], ["difference"]),
        helper.make_node("Mul", ["confidence", "difference"], ["correction"]),
        helper.make_node("Sum", ["stylized", "correction", "history"], ["out"]),
    ]
    return write_net(path, nodes, weights | {"memory": np.zeros((1, 4, 1, 1), np.float32)}, extra_inputs=["memory"])
