import torch

from pipelines.classifiers import build


def build_without_dropout(name):
    """Build a seeded network with 5 classes and 4 channels, whose training pass is deterministic."""
    torch.manual_seed(0)
    network = build(name, classes=5, channels=4)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
        elif isinstance(getattr(layer, "dropout", None), list):
            layer.dropout = [0.0] * len(layer.dropout)
    return network
