"""The soft clDice loss of Shit et al. 2021, which rewards a connected centerline."""

import torch
from torch import Tensor, nn

EROSIONS = 4
"""The number of iterations of soft skeletonisation."""
WEIGHT = 0.5
"""The factor on the clDice loss, which is added to nnU-Net's own loss."""
_SPATIAL_AXES = (2, 3, 4)


class WithClDice(nn.Module):
    """Adds soft clDice to nnU-Net's loss, on the full-resolution output and with all labels merged as foreground."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: list[Tensor], targets: list[Tensor]) -> Tensor:
        # The lists hold the deep-supervision scales, finest first. Channel 0 is the background.
        vessel = 1 - outputs[0].float().softmax(dim=1)[:, :1]
        return self.loss(outputs, targets) + WEIGHT * cldice_loss(vessel, (targets[0] > 0).float())


def cldice_loss(predicted: Tensor, reference: Tensor) -> Tensor:
    """Return 1 - soft clDice. A smoothing term of 1 gives two empty masks a loss of 0 and a finite gradient."""
    predicted_skeleton = _soft_skeleton(predicted)
    reference_skeleton = _soft_skeleton(reference)
    precision = ((predicted_skeleton * reference).sum() + 1) / (predicted_skeleton.sum() + 1)
    sensitivity = ((reference_skeleton * predicted).sum() + 1) / (reference_skeleton.sum() + 1)
    return 1 - 2 * precision * sensitivity / (precision + sensitivity)


def _soft_skeleton(image: Tensor) -> Tensor:
    """Return a differentiable morphological skeleton: the union of the top-hat transforms of repeated erosions."""
    skeleton = torch.zeros_like(image)
    for _ in range(EROSIONS):
        eroded = image
        for axis in _SPATIAL_AXES:
            eroded = torch.minimum(eroded, torch.minimum(*_neighbours(image, axis)))
        opened = eroded
        for axis in _SPATIAL_AXES:
            opened = torch.maximum(opened, torch.maximum(*_neighbours(opened, axis)))
        top_hat = torch.relu(image - opened)
        skeleton = skeleton + top_hat * (1 - skeleton)
        image = eroded
    return skeleton


def _neighbours(image: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the image shifted one voxel each way along `axis`. On a CPU this is several times faster than pooling."""
    size = image.shape[axis]
    padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], dim=axis)
    return padded.narrow(axis, 0, size), padded.narrow(axis, 2, size)
