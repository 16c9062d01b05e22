"""The PyG classes that the package uses, imported without PyG's warning about its own use of TorchScript."""

import warnings

with warnings.catch_warnings():
    # PyG 2.8 calls torch.jit.script on import, for classes that millitune does not use.
    warnings.filterwarnings("ignore", r"`torch\.jit\.script` is ", FutureWarning)
    from torch_geometric.data import Data
    from torch_geometric.nn import MLP, BatchNorm

__all__ = ["MLP", "BatchNorm", "Data"]
