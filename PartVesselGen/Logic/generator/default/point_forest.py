"""A batch of cases as forests of evenly spaced points, which is what stage 3's denoiser works on."""

import torch
from torch import Tensor

SCALES = 5
"""The number of scales at which values are mixed along the trees. At scale s, points 2^s steps apart are mixed."""


def mirror_signs(sides: Tensor) -> Tensor:
    """Return the factors of x, y and z that mirror the points whose side is -1, and leave those with 1 as they are."""
    return torch.nn.functional.pad(sides[..., None], (0, 2), value=1.0)


class PointForest:
    """The tensors of `stack_padded`, and the operations that mix values along the trees.

    Unless stated otherwise, a tensor has one row for each point of each case, padding included.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.case_count, self.points_per_case = tensors["parents"].shape
        self.adjacent = tensors["adjacent"]
        """By case and point, the points that are near it along the tree."""
        flat = {name: tensor.flatten(0, 1) for name, tensor in tensors.items() if tensor.dim() > 1}
        self.positions = flat["positions"]
        self.descriptors = flat["descriptors"]
        self.families = flat["families"]
        """The family (see `Normalisation.families`) of each point's tree."""
        self.names = flat["names"]
        """The index of each point's vessel name in `VESSEL_NAMES`."""
        self.is_fixed = flat["is_fixed"][:, None]
        self.weights = flat["weights"][:, None]
        """The length of vessel between a point and its parent. It is 0 for padding."""
        self.mirror_signs = mirror_signs(flat["sides"])
        """The factors that convert a position from its tree's frame, which may be mirrored, to the case's, and back."""

        # `_ancestors[s]` is each point's ancestor 2^s steps upstream, as a flat index, found by pointer doubling.
        case_starts = self.points_per_case * torch.arange(self.case_count, device=self.positions.device)
        self._ancestors = [(tensors["parents"] + case_starts[:, None]).flatten()]
        for _ in range(SCALES - 1):
            nearer = self._ancestors[-1]
            self._ancestors.append(nearer[nearer])
        ones = torch.ones_like(self.weights)
        descendant_counts = [torch.zeros_like(ones).index_add_(0, ancestors, ones) for ancestors in self._ancestors]
        self._descendant_weights = [1 / counts.clamp(min=1) for counts in descendant_counts]
        self._lacks_descendants = [counts == 0 for counts in descendant_counts]

    def upstream(self, values: Tensor, scale: int) -> Tensor:
        """Return, for each point, the value 2^scale steps upstream, or the root's if that is nearer."""
        return values.index_select(0, self._ancestors[scale])

    def downstream(self, values: Tensor, scale: int) -> Tensor:
        """Return, for each point, the mean of the values 2^scale steps downstream, or zero near a tip."""
        sums = torch.zeros_like(values).index_add(0, self._ancestors[scale], values)
        return sums * self._descendant_weights[scale].to(values)

    def smoothed(self, values: Tensor, scales: int = SCALES) -> list[Tensor]:
        """Return the values, followed by ever smoother versions along the trees (an a trous wavelet transform)."""
        pyramid = [values]
        for scale in range(scales):
            # A point with nothing that far downstream uses its own value instead.
            below = self.downstream(values, scale) + values * self._lacks_descendants[scale]
            values = (self.upstream(values, scale) + 2 * values + below) / 4
            pyramid.append(values)
        return pyramid

    def by_case(self, values: Tensor) -> Tensor:
        """Reshape one row for each point to (case, point, ...)."""
        return values.unflatten(0, (self.case_count, self.points_per_case))

    def by_point(self, values: Tensor) -> Tensor:
        """Repeat each case's row for every point of that case."""
        return values[:, None].expand(-1, self.points_per_case, -1).flatten(0, 1)

    def mean(self, values: Tensor) -> Tensor:
        """Return each case's mean of the values, weighted by vessel length."""
        weights = self.by_case(self.weights)
        return (self.by_case(values) * weights).sum(1) / weights.sum(1)
