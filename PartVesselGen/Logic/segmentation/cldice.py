"""The soft clDice loss of Shit et al. 2021, added to nnU-Net's own."""

import torch
from torch import Tensor, nn

EROSIONS, WEIGHT = 4, 0.5


class WithClDice(nn.Module):
    """All labels count as one vessel tree. It applies to the finest of the deeply supervised outputs."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: list[Tensor], targets: list[Tensor]) -> Tensor:
        vessel = 1 - outputs[0].float().softmax(dim=1)[:, :1]
        return self.loss(outputs, targets) + WEIGHT * cldice_loss(vessel, (targets[0] > 0).float())


def cldice_loss(predicted: Tensor, reference: Tensor) -> Tensor:
    """The added ones make it 0 where both are empty, and keep its gradient finite."""
    ours, theirs = _skeleton(predicted), _skeleton(reference)
    precision = ((ours * reference).sum() + 1) / (ours.sum() + 1)
    sensitivity = ((theirs * predicted).sum() + 1) / (theirs.sum() + 1)
    return 1 - 2 * precision * sensitivity / (precision + sensitivity)


def _skeleton(image: Tensor) -> Tensor:
    """What an opening removes, gathered over repeated erosions."""
    skeleton = torch.zeros_like(image)
    for _ in range(EROSIONS):
        eroded = image
        for axis in (2, 3, 4):
            eroded = torch.minimum(eroded, torch.minimum(*_neighbours(image, axis)))
        opened = eroded
        for axis in (2, 3, 4):
            opened = torch.maximum(opened, torch.maximum(*_neighbours(opened, axis)))
        skeleton, image = skeleton + torch.relu(image - opened) * (1 - skeleton), eroded
    return skeleton


def _neighbours(image: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Shifted copies, which on a CPU are several times quicker than pooling."""
    size = image.shape[axis]
    padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], dim=axis)
    return padded.narrow(axis, 0, size), padded.narrow(axis, 2, size)
