"""The CUDA code path. Its plain torch operations also run on the CPU; the tests that need a GPU skip without one."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from pipelines.classifiers import create_classifier
from pipelines.classifiers.adapters.onnx_runtime import OnnxNetwork
from pipelines.classifiers.base import FEATURES, ModelSpec, TrainingData
from pipelines.classifiers.networks import fused, neighbours
from pipelines.classifiers.training.hardware import has_bfloat16, record_graphs, use_mixed_precision
from pipelines.model_settings import NETWORKS
from tests.pipelines.classifiers.helpers import build_without_dropout

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def compute_gradient(network, clouds, bfloat16=False):
    network.zero_grad()
    with use_mixed_precision(clouds.device, bfloat16):
        logits = network(clouds)
    logits.float().square().sum().backward()
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()]).cpu()


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
@pytest.mark.parametrize("name", NETWORKS)
def test_plain_operations_match_cpu_kernels(name, device, bfloat16, monkeypatch):
    network = build_without_dropout(name).eval()
    clouds = 0.3 * torch.randn(8, 60, 4)
    expected = compute_gradient(network, clouds)
    for module in (fused, neighbours):
        monkeypatch.setattr(module, "uses_cpu_kernels", lambda _: False)
    actual = compute_gradient(network.to(device), clouds.to(device), bfloat16)
    assert (actual - expected).norm() < (0.2 if bfloat16 else 0.01) * expected.norm()


@pytest.mark.parametrize(
    ("capabilities", "expected"), [({"avx512_bf16": True}, True), ({"avx512_bf16": False}, False), ({}, False)]
)
def test_cpu_bfloat16_support_follows_capabilities(capabilities, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert has_bfloat16(torch.device("cpu")) is expected


@requires_cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_graph_replay_matches_eager_execution(name):
    eager = build_without_dropout(name).cuda()
    graphed = deepcopy(eager)
    record_graphs(graphed, torch.zeros(8, 60, 4, device="cuda"), False)
    for clouds in 0.3 * torch.randn(2, 8, 60, 4, device="cuda"):
        expected = compute_gradient(eager, clouds)
        assert (compute_gradient(graphed, clouds) - expected).norm() < 0.01 * expected.norm()


@requires_cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_network_trained_on_cuda_exports_to_onnx(name, arm_poses, set_steps_per_epoch):
    set_steps_per_epoch(5)
    windows, labels = arm_poses
    classifier = create_classifier(ModelSpec(name, 3, FEATURES))
    inputs = classifier.encode(windows)
    classifier.fit(TrainingData(inputs, labels, np.arange(45), np.arange(45, 60)))
    assert classifier.model.mean.is_cuda
    exported = OnnxNetwork(classifier.spec, classifier.as_onnx())
    np.testing.assert_allclose(exported.predict_logits(inputs), classifier.predict_logits(inputs), atol=0.05)
