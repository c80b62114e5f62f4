"""User-supplied nets and their TOML settings, through `stylevr-apply`."""

import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from PIL import Image

from tests.tiny_nets import run_reference, write_affine_net, write_net, write_pixel_shuffle_net
from viewer.cli.apply import main
from viewer.core.geometry import Size
from viewer.inference import graph
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY, read_style
from viewer.inference.tensor_layout import TensorFormat, TensorLayout

INPUT_IMAGE = np.asarray(
    Image.merge("RGB", [Image.linear_gradient("L").rotate(angle_deg) for angle_deg in (0, 90, 180)]).resize((96, 64))
)
GAINS = np.array([1, 0.5, 0.25])


@pytest.fixture
def apply_net(tmp_path, capsys):
    """A function that returns a net's output image, or the error message if the net is rejected."""
    input_path = tmp_path / "in.png"
    output_path = tmp_path / "out.png"
    Image.fromarray(INPUT_IMAGE).save(input_path)

    def apply_net(net, settings=None):
        if settings is not None:
            (tmp_path / f"{net.stem}.toml").write_bytes(settings if isinstance(settings, bytes) else settings.encode())
        options = ["--style", str(net), "--grain", "0", "--backend", "cpu", "--overwrite"]
        if main([*options, str(input_path), str(output_path)]):
            return capsys.readouterr().err
        return np.asarray(Image.open(output_path), float)

    return apply_net


def create_node(operator, inputs, output="out", **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def write_saturating_net(path, centre, amplitude):
    """For any input, the output spans `centre` +- `amplitude`."""
    nodes = [
        create_node("InstanceNormalization", "in one zero", "a"),
        create_node("Tanh", "a", "b"),
        create_node("Mul", "b amplitude", "c"),
        create_node("Add", "c centre"),
    ]
    weights = {"one": np.ones(3), "zero": np.zeros(3), "amplitude": amplitude, "centre": centre}
    return write_net(path, nodes, {name: np.float32(values) for name, values in weights.items()})


@pytest.mark.parametrize(
    ("gains", "options"),
    [
        (GAINS.reshape(3, 1, 1).astype(np.float32), {"opset": 7, "shape": (1, 3, 20, 30)}),
        (GAINS.reshape(3, 1, 1).astype(np.float16), {"element_type": TensorProto.FLOAT16}),
        (GAINS.astype(np.float32), {"shape": ("batch", "height", "width", 3)}),
        (GAINS[::-1].reshape(3, 1, 1).astype(np.float32), {"metadata": {"Image.BitmapPixelFormat": "Bgr8"}}),
    ],
    ids=["old and fixed", "float16", "NHWC", "BGR"],
)
def test_every_tensor_convention_gives_the_correct_colours(tmp_path, apply_net, gains, options):
    net = write_net(tmp_path / "net.onnx", [create_node("Mul", "in gains")], {"gains": gains}, **options)
    assert np.abs(apply_net(net) - INPUT_IMAGE * GAINS).max() <= 1


@pytest.mark.parametrize(("low", "high", "encoding"), [(0, 1, "utf-8"), (-1, 1, "utf-16-le"), (0, 255, "utf-16-be")])
def test_the_settings_give_range_and_channel_order_as_windows_saves_them(tmp_path, apply_net, low, high, encoding):
    net = write_affine_net(tmp_path / "net.onnx", (1, 1, 0), (0, 0, high))
    text = f'\ufefftitle = "Crème"\r\n\r\nrange = [{low}, {high}]\r\nchannels = "BGR"\r\n\r\n'
    assert np.abs(apply_net(net, text.encode(encoding)) - (INPUT_IMAGE * (0, 1, 1) + (255, 0, 0))).max() <= 1


def test_sidecar_files_are_found_in_any_case_and_format(tmp_path, apply_net):
    net = write_affine_net(tmp_path / "Candy.onnx", GAINS)
    (tmp_path / "candy.toml.txt").write_text('title = "Sweet"', "utf-8")
    assert "Rename it to Candy.toml" in apply_net(net)
    (tmp_path / "candy.toml.txt").rename(tmp_path / "candy.TOML")
    Image.fromarray(INPUT_IMAGE).save(tmp_path / "CANDY.HEIC")
    assert (read_style(net).title, read_style(net).image_path.name) == ("Sweet", "CANDY.HEIC")


@pytest.mark.parametrize("cell", [(3, 3), (1, 3), (5, 1), (4, 6), (48, 48)])
def test_a_net_whose_sides_must_be_multiples_of_any_number_is_used(tmp_path, apply_net, cell):
    nodes = [
        create_node("AveragePool", "in", "a", kernel_shape=cell, strides=cell),
        helper.make_node("Resize", ["a", "", "scales"], ["b"]),
        create_node("Mul", "b zero", "c"),
        create_node("Add", "in c"),
    ]
    net = write_net(tmp_path / "net.onnx", nodes, {"scales": np.float32([1, 1, *cell]), "zero": np.float32(0)})
    for width, height in [(95, 62), (7, 5)]:
        Image.fromarray(INPUT_IMAGE[:height, :width]).save(tmp_path / "in.png")
        assert np.abs(apply_net(net) - INPUT_IMAGE[:height, :width]).max() <= 1


@pytest.mark.parametrize(
    ("low", "high", "clipped", "settings"),
    [
        (0, 1, True, None),
        (0, 1, False, None),
        (-1, 1, True, None),
        (0, 1, True, "range = [0, 255]"),
        (0, 255, True, "range = [0, 1]\noutput_range = [0, 255]"),
    ],
)
def test_a_wrong_input_range_is_rejected_with_the_lines_that_fix_it(tmp_path, apply_net, low, high, clipped, settings):
    model = onnx.load(SHIPPED_MODELS_DIRECTORY / "mosaic.onnx")
    constants = {"low": low, "gain": 255 / (high - low), "black": 0, "white": 255}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()
    )
    for operator, constant in [("Mul", "gain"), ("Sub", "low")]:
        graph.prepend_node(model, operator)
        model.graph.node[0].input.append(constant)
    if clipped:
        graph.append_node(model, "Clip")
        model.graph.node[-1].input.extend(["black", "white"])
    onnx.save(model, net := tmp_path / "net.onnx")
    lines = re.findall("`(.*?)`", apply_net(net, settings))
    assert lines == [f"range = [{low}, {high}]", "output_range = [0, 255]"]
    assert (
        np.abs(
            apply_net(net, "\n".join(lines)) - run_reference(SHIPPED_MODELS_DIRECTORY / "mosaic.onnx", INPUT_IMAGE)
        ).mean()
        < 0.5
    )


def test_a_net_with_pure_black_and_white_output_is_accepted(tmp_path, apply_net):
    nodes = [create_node("Greater", "in grey", "a"), create_node("Where", "a white black")]
    levels = {"grey": np.float32(127.5), "white": np.float32(255), "black": np.float32(0)}
    assert np.array_equal(apply_net(write_net(tmp_path / "net.onnx", nodes, levels)), (INPUT_IMAGE > 127) * 255)


@pytest.mark.parametrize("as_attribute", [False, True])
def test_external_data_is_loaded_and_counts_towards_the_size_limit(tmp_path, apply_net, monkeypatch, as_attribute):
    weights = onnx.numpy_helper.from_array(np.full(50_000, 0.5, np.float32), "weights")
    model = onnx.load(
        write_net(tmp_path / "net.onnx", [create_node("ReduceMax", "weights", "gain"), create_node("Mul", "in gain")])
    )
    if as_attribute:
        model.graph.node.insert(0, create_node("Constant", "", "weights", value=weights))
    else:
        model.graph.initializer.append(weights)
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", convert_attribute=True)
    assert np.abs(apply_net(tmp_path / "net.onnx") - INPUT_IMAGE / 2).max() <= 1
    monkeypatch.setattr("viewer.inference.model.MAX_NET_BYTES", 199_999)
    monkeypatch.delattr(onnx, "load_external_data_for_model")  # so it must be rejected before it is read
    assert "Use a smaller net" in apply_net(tmp_path / "net.onnx")


def test_a_net_that_runs_at_one_size_is_used_at_that_size(tmp_path, apply_net):
    net = write_net(
        tmp_path / "net.onnx",
        [create_node("Mul", "in gains")],
        {"gains": np.full((40, 50), 0.5, np.float32)},
        (1, 3, 40, 50),
    )
    assert np.abs(apply_net(net) - INPUT_IMAGE / 2).mean() < 1


def test_a_net_with_greyscale_output_is_accepted(tmp_path, apply_net):
    net = write_net(tmp_path / "net.onnx", [create_node("ReduceMean", "in", axes=[1])])
    assert np.abs(apply_net(net) - INPUT_IMAGE.mean(2, keepdims=True)).max() <= 1


@pytest.mark.parametrize(
    ("centre", "amplitude", "settings", "line"),
    [
        (0.5, 0.5, None, "[0, 1]"),
        (0, 1, None, "[-1, 1]"),
        (0, 127, None, "[-128, 127]"),
        (0, 1, "range = [0, 1]", "[-1, 1]"),
        (128, 127, "range = [0, 1]", "[0, 255]"),
    ],
)
def test_a_wrong_output_range_is_rejected_with_the_line_that_fixes_it(
    tmp_path, apply_net, centre, amplitude, settings, line
):
    net = write_saturating_net(tmp_path / "net.onnx", centre, amplitude)
    assert f"range = {line}" in apply_net(net, settings)
    assert apply_net(net, f"range = {line}").std() > 50


@pytest.mark.parametrize(
    ("nodes", "options", "expected_message"),
    [
        ([create_node("Add", "in style")], {"extra_inputs": ["style"]}, "2 inputs (in, style)"),
        ([create_node("Neg", "in", "a"), create_node("Sqrt", "a")], {}, "NaN"),
        ([create_node("GlobalAveragePool", "in")], {}, "same size"),
        ([create_node("Identity", "in")], {"shape": (1, 784)}, "not an RGB image"),
        ([create_node("UnknownOperator", "in")], {}, "UnknownOperator"),
    ],
)
def test_an_unsuitable_net_is_rejected_with_the_cause(tmp_path, apply_net, nodes, options, expected_message):
    assert expected_message in apply_net(write_net(tmp_path / "net.onnx", nodes, **options))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ("rnage = [0, 1]", 'Did you mean "range"'),
        ("range = [1, 0]", "'range' must be"),
        ('channels = "cmyk"', "'channels' must be"),
        ('title = "a"\n\nrange = 0, 1', "line 3"),
        ("[training]\nrange = [0, 1]", "top of the file"),
        ('title = "Crème"'.encode("cp1252"), "UTF-8"),
        (b'title = "a"\r\n' + "range = [0, 1]\r\n".encode("utf-16-le"), "two encodings"),
        ("title = \u201ca\u201d", "left double quotation mark"),
        ('range =\u00a0[0, 1]\ntitle = "a"', "no-break space"),
        ('credit = "C:\\Users"', "backslash twice"),
    ],
)
def test_bad_settings_are_reported_with_file_and_key_or_line(tmp_path, apply_net, settings, expected_message):
    message = apply_net(write_affine_net(tmp_path / "net.onnx", GAINS), settings)
    assert "net.toml" in message
    assert expected_message in message


@pytest.mark.parametrize("name", ["cjmills_mosaic", "joshbrew_mobile"])
def test_third_party_nets_of_dynamic_size_match_their_reference(third_party_data, apply_net, name):
    net = third_party_data / "nets" / f"{name}.onnx"
    assert np.abs(apply_net(net) - run_reference(net, INPUT_IMAGE)).mean() < 0.5


@pytest.mark.parametrize(
    ("name", "side", "channel_step"), [("gnsmrky_candy_nc16_128_wasm", 128, 1), ("winml_mosaic", 720, -1)]
)
def test_third_party_nets_of_fixed_size_match_their_reference(third_party_data, apply_net, name, side, channel_step):
    net = third_party_data / "nets" / f"{name}.onnx"
    lanczos = Image.Resampling.LANCZOS
    expected = run_reference(
        net, np.asarray(Image.fromarray(INPUT_IMAGE).resize((side, side), lanczos))[..., ::channel_step]
    )[..., ::channel_step]
    assert (
        np.abs(apply_net(net) - Image.fromarray(expected.round().astype(np.uint8)).resize((96, 64), lanczos)).mean()
        < 0.5
    )


@given(st.sampled_from([2, 4]), st.integers(1, 12), st.integers(0, 6), st.sampled_from(["CRD", "DCR"]))
def test_folding_pixel_shuffles_changes_no_value(tmp_path_factory, block, kernel, pad, mode):
    model = onnx.load(
        write_pixel_shuffle_net(
            tmp_path_factory.mktemp("net") / "net.onnx", kernel=kernel, block=block, mode=mode, pad=pad
        )
    )
    size = Size(24, 16)

    def run_model(layout):
        graph.set_io_shapes(model, layout.get_shape(size), [None] * 4)
        session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return session.run(None, {session.get_inputs()[0].name: TensorFormat(size, layout).create_test_pattern()})[0][0]

    expected = run_model(TensorLayout()).transpose(1, 2, 0)
    assert graph.fold_space_to_depth(model, size) == graph.fold_depth_to_space(model) == block
    graph.use_channels_last(model, {model.graph.input[0].name, model.graph.output[0].name})
    cells = run_model(TensorLayout(channels_last=True, block_size=block))
    pixels = cells.reshape(*cells.shape[:2], block, block, 3).swapaxes(1, 2).reshape(expected.shape)
    assert np.abs(pixels - expected).max() < 0.01
