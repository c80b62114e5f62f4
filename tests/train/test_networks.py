import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from train.export import export_onnx, load_onnx_weights, measure_export_error
from train.models.networks import build_fast_net, build_johnson_net, use_circular_padding


def perturb_weights(net, seed=0):
    """Freshly initialised weights are too regular to expose errors."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    return net


@pytest.mark.parametrize("build_net", [build_fast_net, build_johnson_net, lambda: build_johnson_net((32, 64, 128))])
def test_the_export_is_valid_and_matches_torch_at_any_size(build_net):
    net = perturb_weights(build_net())
    model = export_onnx(net)
    onnx.checker.check_model(model, full_check=True)
    for size in [(32, 48), (80, 16)]:
        assert measure_export_error(model, net, torch.rand(1, 3, *size) * 255) < 0.05


def test_an_exported_recurrent_net_runs_with_and_without_its_memory_input():
    net = perturb_weights(build_fast_net(is_recurrent=True))
    inputs = torch.rand(1, 7, 32, 48) * 255
    model = export_onnx(net)
    onnx.checker.check_model(model, full_check=True)
    assert max(measure_export_error(model, net, inputs), measure_export_error(model, net, inputs[:, :3])) < 0.05
    assert (net(inputs) - net(inputs[:, :3])).abs().mean() > 1


@pytest.mark.parametrize(("is_source_recurrent", "is_target_recurrent"), [(False, True), (True, True), (True, False)])
def test_onnx_weights_load_between_recurrent_and_feedforward_nets(is_source_recurrent, is_target_recurrent):
    source = perturb_weights(build_fast_net(is_source_recurrent))
    net = build_fast_net(is_target_recurrent)
    inputs = torch.rand(1, 7, 32, 32) * 255
    load_onnx_weights(net, onnx.load_from_string(export_onnx(source)))
    expected = source(inputs[:, : 7 if is_source_recurrent and is_target_recurrent else 3])
    torch.testing.assert_close(net(inputs[:, : 7 if is_target_recurrent else 3]), expected, atol=0.05, rtol=0)


def test_start_from_rejects_a_different_architecture(run_training, tmp_path):
    (tmp_path / "style.onnx").write_bytes(export_onnx(build_johnson_net()))
    status, stderr = run_training("--start-from", tmp_path / "style.onnx")
    assert status == 1 and "style.onnx is not a fast net" in stderr


def test_the_export_check_detects_different_weights():
    assert (
        measure_export_error(
            export_onnx(build_fast_net()), perturb_weights(build_fast_net()), torch.rand(1, 3, 32, 32) * 255
        )
        > 1
    )


def test_the_fast_net_uses_only_operators_with_channels_last_kernels():
    nodes = onnx.load_from_string(export_onnx(build_fast_net())).graph.node
    assert {node.op_type for node in nodes} == {"Conv", "Relu", "Add", "DepthToSpace"}


def test_johnsons_net_has_the_published_number_of_parameters():
    assert sum(parameter.numel() for parameter in build_johnson_net((32, 64, 128)).parameters()) == 1_679_235


@given(st.integers(0, 99), st.tuples(*[st.integers(0, 255)] * 3))
def test_a_constant_input_gives_a_constant_output_for_any_weights(seed, colour):
    with torch.no_grad():
        stylized = perturb_weights(build_fast_net(), seed)(
            torch.tensor(colour).float().view(1, 3, 1, 1).expand(1, 3, 288, 288)
        )
    assert stylized[..., 128:160, 128:160].std((2, 3)).max() < 0.01


def test_the_fast_nets_output_does_not_depend_on_distant_pixels():
    net = perturb_weights(build_fast_net())
    image = torch.rand(1, 3, 32, 320) * 255
    darker = torch.cat([image[..., :192], image[..., 192:] / 4], 3)
    torch.testing.assert_close(net(image)[..., :32], net(darker)[..., :32])


def test_circular_padding_keeps_the_output_constant_up_to_the_borders():
    net = perturb_weights(build_fast_net())
    flat = torch.full((1, 3, 64, 48), 200.0)
    with use_circular_padding():
        assert net(flat).std((2, 3)).max() < 0.01
    assert net(flat).std((2, 3)).max() > 1
