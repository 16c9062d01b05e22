import torch

from pipelines.classifiers.training.optimizer import orthogonalize


def test_orthogonalize_preserves_singular_vectors_and_moves_singular_values_near_one():
    torch.manual_seed(0)
    matrices = torch.randn(2, 16, 40) * torch.logspace(0, -1, 16)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    projected = left.mT @ orthogonalize(matrices) @ right.mT
    torch.testing.assert_close(projected, torch.eye(16).expand(2, -1, -1), atol=0.35, rtol=0)
