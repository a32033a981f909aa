"""The network that measures each cross-section of a strip: a scan, straightened along one vessel.

Lengths are in the strip's pixels, and its sections lie one pixel apart. Its values are 0 for soft tissue, and 1 for
the lumen's assumed level.

It has 0.6 million weights, and learns from random strips with plaque, calcium, stents, steps, veins, chambers and
noise. `tools/train_lumen.py` trains it.
"""

from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

WEIGHTS = Path(__file__).parents[2] / "Resources" / "Segmenters" / "lumen.safetensors"
SIDE = 24
"""The width of a section."""
USUAL_RADIUS = 4.5
"""The pixels are chosen to give the healthy vessel about this radius, unless the scan's voxels are too large."""
FEATURES = 128
DILATIONS = (1, 2, 4, 8, 1, 3)
"""Each section sees about two diameters to each side, to compare a throat with the lumen around it."""

Values = TypeVar("Values")


class Sections(NamedTuple, Generic[Values]):
    """What is known of each section of a strip."""

    diameter: Values
    """That of a circle with the lumen's area. It is 0 where there is no lumen."""
    log_error: Values
    """The logarithm of the diameter's expected absolute error."""
    centre_y: Values
    centre_x: Values
    stretch_along_axes: Values
    stretch_along_diagonals: Values
    """With the last, a vector whose length is the log ratio of the lumen's widths, at twice its long axis's angle."""
    log_level: Values
    """The logarithm of the value that the lumen would have without blur."""
    log_blur: Values
    """The logarithm of the standard deviation of the scan's blur."""
    calcium_radius: Values
    """That of a circle with the area of the calcium in the wall."""
    calcium_arc: Values
    """The share of the lumen's circumference that has calcium."""
    shut_logit: Values
    """Whether the vessel is occluded here, or has ended."""
    metal_logit: Values
    step_logit: Values


class SectionNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.across = nn.Sequential(
            nn.Conv3d(1, 16, (3, 4, 4), (1, 2, 2), 1),
            nn.SiLU(),
            nn.Conv3d(16, 32, (1, 3, 3), 1, (0, 1, 1)),
            nn.SiLU(),
            nn.Conv3d(32, 32, (3, 4, 4), (1, 2, 2), 1),
            nn.SiLU(),
        )
        self.section = nn.Linear(32 * (SIDE // 4) ** 2, FEATURES)
        self.blur = nn.Linear(2, FEATURES)
        self.along = nn.ModuleList(_Block(dilation) for dilation in DILATIONS)
        self.head = nn.Linear(FEATURES, len(Sections._fields))

    def forward(self, strips: Tensor, blurs: Tensor) -> Sections[Tensor]:
        """`strips` has the axes (strip, section, y, x). `blurs` has each section's blur, or 0 if that is unknown."""
        values = torch.asinh(strips.clamp(-4, 8)).unsqueeze(1).contiguous(memory_format=torch.channels_last_3d)
        features = self.section(self.across(2 * values).permute(0, 2, 3, 4, 1).flatten(2))
        features = features + self.blur(torch.stack([(blurs > 0).float(), 3 * blurs.clamp(min=0.3).log()], dim=-1))
        for block in self.along:
            features = block(features)
        with torch.autocast(strips.device.type, enabled=False):  # Half precision is too coarse for a diameter.
            sections = Sections(*self.head(features.float()).unbind(-1))
        return sections._replace(
            diameter=USUAL_RADIUS * (1 + sections.diameter),
            centre_y=2 * sections.centre_y,
            centre_x=2 * sections.centre_x,
        )


class _Block(nn.Module):
    """A residual convolution along the vessel."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(FEATURES)
        self.gather = nn.Linear(3 * FEATURES, FEATURES)
        self.mix = nn.Linear(FEATURES, FEATURES)

    def forward(self, features: Tensor) -> Tensor:
        padded = functional.pad(self.norm(features), (0, 0, self.dilation, self.dilation))
        count = features.shape[1]
        neighbours = torch.cat([padded.narrow(1, offset * self.dilation, count) for offset in range(3)], dim=-1)
        return features + self.mix(functional.silu(self.gather(neighbours)))
