from copy import deepcopy

import pytest
import torch

from benchmarks.baseline_models import COUNTERPARTS, as_baseline
from pipelines.classifiers import build
from pipelines.classifiers.base import SIZES
from pipelines.classifiers.networks.fused import MIN_CONVOLUTION_MULTIPLICATIONS, apply_linear
from pipelines.classifiers.networks.neighbours import find_nearest, find_within_radius, sort_farthest_first
from pipelines.classifiers.sampling import get_point_sampler
from pipelines.model_settings import NETWORKS, PAPER_MODELS
from tests.pipelines.classifiers.helpers import build_without_dropout

MILIPOINT_PARAMETER_COUNTS = {
    "dgcnn": 1_461_649,
    "pointnet2": 1_473_841,
    "pointformer": 2_155_121,
    "pointmlp": 13_246_601,
}


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def compute_gradients(outputs, output_gradient, inputs, layer):
    """Order the parameters by memory address, which a layer shares with its reference implementation."""
    parameters = sorted(layer.parameters(), key=torch.Tensor.data_ptr)
    return [gradient.flatten() for gradient in torch.autograd.grad(outputs, [inputs, *parameters], output_gradient)]


def run_forward_and_backward(network, clouds, output_gradient):
    """Return the logits, the parameter gradients and the batch norm statistics, in float64."""
    logits = network(clouds)
    logits.backward(output_gradient)
    gradients = torch.cat([parameter.grad.flatten() for parameter in network.parameters()])
    statistics = torch.cat([buffer.flatten() for buffer in network.buffers() if buffer.is_floating_point()])
    return logits.double(), gradients.double(), statistics.double()


@pytest.mark.parametrize("name", PAPER_MODELS)
def test_paper_size_has_milipoint_parameter_count(name):
    network = build(name, classes=49, channels=3, size="paper")
    assert sum(parameter.numel() for parameter in network.parameters()) == MILIPOINT_PARAMETER_COUNTS[name]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_dense_layers_match_reference_outputs_and_gradients(name, size):
    network = build(name, classes=5, channels=4, size=size).double()
    calls = []
    for layer in network.modules():
        if type(layer) in COUNTERPARTS:
            layer.register_forward_hook(lambda layer, inputs, _: calls.append((layer, inputs)))
    network(0.2 * torch.randn(2, 40, 4, dtype=torch.float64))
    assert len(calls) >= 2

    for layer, (features, *geometry) in list(calls):
        features = features.detach().requires_grad_()
        reference = COUNTERPARTS[type(layer)](layer)
        actual = layer(features, *geometry)
        expected = reference(features, *geometry)
        torch.testing.assert_close(actual, expected)
        output_gradient = torch.randn_like(actual)
        torch.testing.assert_close(
            compute_gradients(actual, output_gradient, features, layer),
            compute_gradients(expected, output_gradient, features, reference),
        )


@pytest.mark.parametrize("name", PAPER_MODELS)
def test_benchmark_baseline_computes_the_same_logits(name):
    network = build(name, classes=5).eval()
    clouds = 0.2 * torch.randn(2, 40, 3)
    baseline = as_baseline(network)
    assert not any(type(layer) in COUNTERPARTS for layer in baseline.modules())
    torch.testing.assert_close(baseline(clouds), network(clouds))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", NETWORKS)
def test_degenerate_clouds_and_batches_of_one_give_finite_gradients(name, size):
    network = build(name, classes=3, size=size)
    min_points = get_point_sampler(name, size).steps
    for clouds in (torch.zeros(2, 4 * min_points, 3), torch.ones(1, 4 * min_points, 3), torch.randn(1, min_points, 3)):
        logits = network(clouds)
        logits.square().sum().backward()
        assert logits.shape == (len(clouds), 3)
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_sort_farthest_first_matches_naive_farthest_point_sampling():
    clouds = torch.randn(3, 20, 4)
    for cloud, sorted_cloud in zip(clouds, sort_farthest_first(clouds, 0.5), strict=True):
        selected = [0]
        while len(selected) < 10:
            selected.append(int(torch.cdist(cloud[:, :3], cloud[selected, :3]).amin(dim=1).argmax()))
        assert torch.equal(sorted_cloud, cloud[selected + [row for row in range(20) if row not in selected]])


def test_sort_farthest_first_keeps_every_coincident_point():
    clouds = torch.cat([torch.zeros(1, 9, 3), torch.arange(9.0).view(1, 9, 1)], dim=-1)
    assert sorted(sort_farthest_first(clouds, 0.5)[0, :, 3].tolist()) == list(range(9))


def test_neighbours_are_in_the_same_cloud_as_their_anchor():
    points = torch.tensor([[0.0, 1, 5, 1.5], [9, 0.5, 0, 7]])[..., None]
    anchors = torch.zeros(2, 1, 1)
    assert find_nearest(anchors, points, 2).sort().values.tolist() == [[[0, 1]], [[5, 6]]]
    assert torch.stack(find_within_radius(anchors, points, 1.5, 9)).tolist() == [[0, 0, 0, 1, 1], [0, 1, 3, 5, 6]]
    assert torch.stack(find_within_radius(anchors, points, 1.5, 1)).tolist() == [[0, 1], [0, 5]]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_cpu_kernels_match_plain_torch_in_float64(name, training):
    network = build_without_dropout(name).train(training)
    reference = deepcopy(network).double()
    clouds = 0.3 * torch.randn(4, 60, 4)
    output_gradient = torch.randn(4, 5)
    actual_tensors = run_forward_and_backward(network, clouds, output_gradient)
    expected_tensors = run_forward_and_backward(reference, clouds.double(), output_gradient.double())
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("name", NETWORKS)
def test_bfloat16_gradient_is_close_to_float32_gradient(name):
    network = build(name, classes=5).eval()
    clouds = 0.3 * torch.randn(8, 60, 3)
    gradients = []
    for enabled in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            loss = network(clouds).float().square().sum()
        gradients.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, network.parameters())]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


def test_large_linear_layer_matches_torch():
    layer = torch.nn.Linear(96, 64)
    rows = torch.randn(MIN_CONVOLUTION_MULTIPLICATIONS // 96 // 64 + 1, 96, requires_grad=True)
    actual = apply_linear(rows, layer.weight, layer.bias)
    expected = layer(rows)
    torch.testing.assert_close(actual, expected)
    output_gradient = torch.randn(len(rows), 64) / 100
    torch.testing.assert_close(
        compute_gradients(actual, output_gradient, rows, layer),
        compute_gradients(expected, output_gradient, rows, layer),
        atol=1e-3,
        rtol=0,
    )
