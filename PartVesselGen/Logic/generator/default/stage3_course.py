"""Stage 3's second learned part: the fine course of each vessel, along the layout that the diffusion model gives.

Real vessels run straight, and then kink and twist. A denoiser's estimates are means, which wiggle evenly, so the course
is drawn from explicit distributions: step by step (`course_steps.py`), and then between the steps
(`course_subdivision.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.default.atlas import Atlas
from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.course_steps import GUIDE_NOISE_SPACINGS, StepNetwork, Steps
from PartVesselGen.Logic.generator.default.course_subdivision import Nodes, SubdivisionNetwork, node_count
from PartVesselGen.Logic.generator.default.key_graph_batch import segment_centerlines
from PartVesselGen.Logic.generator.default.mixture_density import draw_noise
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.layers import to_tensor
from PartVesselGen.Logic.generator.muon import Muon
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints, curves

FINE_SEGMENT_STEPS = 256
"""A segment is resampled to this many steps here, as stage 2's would round off its kinks."""
TARGET_STEPS = 700_000
"""A cohort gets augmented copies until it has about this many steps, and a larger one is cut to them."""
MAX_MIDDLES = 500_000
STEPS_PER_EPOCH = 130_000
MAX_PASSES_PER_EPOCH = 2
VALIDATION_STEPS = 20_000
FORK_EMPHASIS = 4
"""A segment's first step is seen this many times as often as another, as forks are few and hard to learn."""
ROTATION_STD_RAD = 0.03
LOG_SCALE_STD = 0.035
"""An augmented copy is turned and stretched by these, which also moves its points along its vessels."""
MAX_FORK_GAIN = 1.3

_MIDDLES = "middle_features", "middle_offsets"


class Course(Stage):
    """The two networks that draw the fine course, in the atlas's frame."""

    fork_gain: Tensor  # Multiplies the angle between a fork's children, which a sampled guide leaves too narrow.

    def __init__(self, settings: Settings, space: Normalisation, atlas: Atlas) -> None:
        super().__init__()
        self._unregistered = space, atlas  # The tuple keeps them from becoming submodules.
        self.steps = StepNetwork(settings.refinement_width, len(space.families))
        self.subdivision = SubdivisionNetwork(settings.refinement_width)
        self.register_buffer("fork_gain", torch.ones(()))

    @property
    def _space(self) -> Normalisation:
        return self._unregistered[0]

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        """Return the steps and the middles of the cases. `slots` has the step of each example in an epoch."""
        random = np.random.default_rng(0)
        parts: dict[str, list[Floats]] = {}
        step_count = 0
        for case in self._with_copies(cases, self._space.max_copies if training else 0, random):
            arrays = Steps.of(case, self._space.families).examples(random)
            if 3 * step_count < MAX_MIDDLES:
                arrays |= Nodes.on_lines(case).examples()
            is_first = np.isin(np.arange(case.point_count), case.last_points - case.point_counts + 1)
            arrays["emphases"] = np.where(is_first, FORK_EMPHASIS, 1.0)[~case.is_fixed[case.point_nodes]]
            for name, array in arrays.items():
                parts.setdefault(name, []).append(array.astype("f4") if array.dtype == float else array)
            step_count += len(arrays["values"])
            if step_count > (TARGET_STEPS if training else VALIDATION_STEPS):
                break
        examples = {name: to_tensor(np.concatenate(arrays), self) for name, arrays in parts.items()}
        count = min(MAX_PASSES_PER_EPOCH * step_count, STEPS_PER_EPOCH) if training else step_count
        examples["cumulative_emphases"] = examples.pop("emphases").cumsum(0)
        return examples | {"slots": torch.arange(count)}

    def _with_copies(
        self, cases: Sequence[SlottedCase], copies: int, random: np.random.Generator
    ) -> Iterator[CaseSegments]:
        """Yield the cases in the atlas's frame, and then augmented copies of them."""
        originals = []
        for case in cases:
            originals.append(self._unregistered[1].aligned(self._finely_sampled(case)))
            yield originals[-1]
        for _ in range(copies):
            for original in originals:
                rotation = Rotation.from_rotvec(random.normal(0, ROTATION_STD_RAD, 3)).as_matrix()
                lines = original.lines.copy()
                lines[..., XYZ] = lines[..., XYZ] @ (rotation * np.exp(random.normal(0, LOG_SCALE_STD, 3)))
                yield replace(original, lines=lines)

    def _finely_sampled(self, case: SlottedCase) -> CaseSegments:
        segments = CaseSegments.of(*self._space.to_batch([case]))
        lines = segments.resampled_lines(FINE_SEGMENT_STEPS)
        trees = [self._space.normalised(slot, tree) for slot, tree in case]
        lines[..., XYZ] = np.concatenate([segment_centerlines(tree, FINE_SEGMENT_STEPS)[..., XYZ] for tree in trees])
        return replace(segments, lines=lines)

    def calibrate(self, examples: Examples) -> None:
        self.steps.calibrate(examples)
        self.subdivision.calibrate(examples)

    def adapt(self, examples: Examples) -> None:
        if (self.steps.positions.spread == 1).all():  # The model to start from has no such stage.
            self.calibrate(examples)

    def optimiser(self) -> torch.optim.Optimizer:
        return Muon(self.parameters(), self.steps.mixture.hidden_matrices + self.subdivision.mixture.hidden_matrices)

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Draw as many steps and middles as there are `indices`, and return their negative log likelihoods."""
        emphases = examples["cumulative_emphases"]
        draws = torch.rand(len(indices), device=emphases.device)
        rows = torch.searchsorted(emphases, draws * emphases[-1]).clamp(max=len(emphases) - 1)
        steps = {name: values[rows] for name, values in examples.items() if name not in (*_MIDDLES, "slots")}
        middles = torch.randint(len(examples["middle_offsets"]), (len(indices) // 2 + 1,), device=emphases.device)
        subdivision_loss = self.subdivision.loss(*(examples[name][middles] for name in _MIDDLES))
        return {"steps": self.steps.loss(steps), "subdivision": subdivision_loss}

    @torch.inference_mode()
    def points_along(
        self, cases: Sequence[CaseSegments], guides: Sequence[Floats], randoms: Sequence[np.random.Generator]
    ) -> list[Floats]:
        """Return new positions of each case's points, along its guide. Both are in point spacings."""
        noisy_guides = []
        noise = []
        for guide, random in zip(guides, randoms, strict=True):
            noisy_guides.append(random.normal(guide, GUIDE_NOISE_SPACINGS))
            noise.append(draw_noise(len(guide), random))
        steps = Steps.concatenate([Steps.of(case, self._space.families) for case in cases])
        points = self.steps.grow(steps, np.vstack(noisy_guides), np.vstack(noise), float(self.fork_gain))
        return np.split(points, np.cumsum([case.point_count for case in cases[:-1]], dtype=int))

    @torch.inference_mode()
    def lines_through(
        self, cases: Sequence[CaseSegments], points: Sequence[Floats], randoms: Sequence[np.random.Generator]
    ) -> list[Floats]:
        """Return each case's centerlines through its points. The radii and the fixed segments stay as they are."""
        batch = CaseSegments.concatenate(cases)
        nodes = Nodes(batch, np.vstack(points))
        noise = [draw_noise(node_count(case), random) for case, random in zip(cases, randoms, strict=True)]
        self.subdivision.subdivide(nodes, np.vstack(noise))
        lines = batch.resampled_lines(FINE_SEGMENT_STEPS)
        lines[~batch.is_fixed, :, XYZ] = DIFFUSION_SPACING_UNITS * nodes.splines(FINE_SEGMENT_STEPS)[~batch.is_fixed]
        return np.split(lines, np.cumsum([len(case.parents) for case in cases[:-1]], dtype=int))

    def fit_fork_gain(
        self, real: Sequence[CaseSegments], cases: Sequence[CaseSegments], guides: Sequence[Floats]
    ) -> None:
        """Set `fork_gain` so that the samples, grown along their guides, have the mean fork angle of the real cases."""
        self.fork_gain.fill_(1)
        if not cases:
            return
        grown = self.points_along(cases, guides, [np.random.default_rng(0)] * len(cases))
        real_deg = self._fork_angles_deg(real, [case.point_rows[:, XYZ] for case in real])
        grown_deg = self._fork_angles_deg(cases, grown)
        if len(real_deg) and len(grown_deg):
            self.fork_gain.fill_(np.clip(real_deg.mean() / grown_deg.mean(), 1 / MAX_FORK_GAIN, MAX_FORK_GAIN))

    def _fork_angles_deg(self, cases: Sequence[CaseSegments], points: Sequence[Floats]) -> Floats:
        steps = Steps.concatenate([Steps.of(case, self._space.families) for case in cases])
        positions = np.vstack(points)
        chords = positions - positions[steps.parents]
        return curves.angle_deg(chords[steps.opens_fork], chords[steps.sibling_firsts[steps.opens_fork]])
