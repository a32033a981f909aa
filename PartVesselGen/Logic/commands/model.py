"""`Model`: a generator for work with its latents in Python."""

import math
from dataclasses import MISSING, replace
from typing import Any

import numpy as np

from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.pipeline.loading import read_case
from PartVesselGen.Logic.pipeline.models import open_model
from PartVesselGen.Logic.pipeline.options import ANATOMIES
from PartVesselGen.Logic.pipeline.sources import Input
from PartVesselGen.Logic.runtime import FilePath, InputError
from PartVesselGen.Logic.runtime.options import Option
from PartVesselGen.Logic.vessels import Case, Cohort

_SAMPLING_OPTIONS = {"trees", "tips", "dominance", "sex", "given", "seed", "variation"}
"""The options of `generate` that a `Model` takes too."""
_SHARE = Option("How far a blend is from its first case.", MISSING, name="share", kind=float, within=(0, 1))
_STEPS = Option("The number of cases in an interpolation.", MISSING, name="steps", kind=int, within=(2, math.inf))


class Model:
    """A generator, for work with its latents. `networks` is its torch module, and `card` what it learned from.

    Args:
        source: A model file, or the name of a shipped model.
        device: cpu, cuda or cuda:N. By default, cuda where there is one.

    Example:
        >>> model = api.Model("coronary")
        >>> first, second = model.sample(2)
        >>> len(model.interpolate(first, second, steps=3))
        3
    """

    def __init__(self, source: FilePath, device: str | None = None) -> None:
        self._source = source
        self._model = open_model(source)
        self.device = device
        self.networks = self._model.networks
        self.settings = self._model.settings
        self.card = self._model.card

    def __repr__(self) -> str:
        note = f" ({self._model.cohort_note})" if self._model.cohort_note else ""
        kinds = ", ".join(self.card["cohort"])
        count = self.card["trained_on"]["cases"]
        return f"Model {self._model.fingerprint} of {kinds}, from {count:,} cases{note}"

    def sample(self, count: int = 1, seed: int = 0, **options: Any) -> Cohort:
        """Make new cases, the same as `generate` does.

        Args:
            count: How many.
            seed: The same seed gives the same cases.
            **options: `trees`, `tips`, `dominance`, `sex` or `given`, as for `generate`.

        Returns:
            A `Cohort`.

        Example:
            >>> api.Model("coronary").sample(1, dominance="left")[0].provenance["dominance"]
            'left'
        """
        return self._cases(Generate(self._source, count, seed, **options))

    def encode(self, case: Input) -> Latent:
        """Run the encoders of stages 1 and 2.

        Args:
            case: A `Case`, or a file or node of this model's anatomy.

        Returns:
            Its `Latent`.

        Example:
            >>> api.Model("coronary").encode(api.simulate(1)[0]).name
            '0000'
        """
        from PartVesselGen.Logic.generator.sampling import encode_case, sampling_networks

        anatomy = self.card["anatomy"] if self.card["anatomy"] in ANATOMIES else None
        all_slots = set(range(len(self._model.layouts.slots)))
        networks = sampling_networks(self._model, self.device)
        return encode_case(self._model, read_case(case, anatomy=anatomy), all_slots, networks)

    def decode(self, latent: Latent, variation: float = 0.0, seed: int = 0) -> Case:
        """Run the decoders and stage 3.

        Args:
            latent: From this model's `encode` or `blend`.
            variation: 0 reconstructs the case, and 1 is a free sample.
            seed: For the variation, and for the finest bends, which no latent holds.

        Returns:
            The `Case`, in the coordinates of the one that was encoded.

        Example:
            >>> model = api.Model("coronary")
            >>> model.decode(model.encode(api.simulate(1)[0])).anatomy
            'coronary'
        """
        latent = self._checked(latent)
        return self._cases(Generate(self._source, seed=seed, variation=variation), latent)[0]

    def blend(self, first: Latent, second: Latent, share: float) -> Latent:
        """Find the latent between two, even if their key graphs differ.

        In the default recipe this is not a straight line between the latents, on which one more tip would move the
        whole tree. The two cases are decoded and their vessels paired. Paired vessels move in a straight line, the
        others retract or grow, and the result is encoded. The path ends at the two reconstructions.

        Args:
            first: The latent at 0.
            second: The latent at 1, of the same kinds of tree.
            share: From 0 to 1.

        Returns:
            The `Latent`.

        Example:
            >>> model = api.Model("coronary")
            >>> model.blend(*map(model.encode, api.simulate(2)), 0.5).name
            '0000 and 0001'
        """
        from PartVesselGen.Logic.generator.sampling import blend_latents

        first = self._checked(first)
        second = self._checked(second)
        kind_of = self._model.layouts.kind
        if [kind_of(slot) for slot in first.slots] != [kind_of(slot) for slot in second.slots]:
            raise InputError(f"{first.name} and {second.name} have different trees. Give cases with the same ones.")
        return blend_latents(self._model, first, second, _SHARE.checked(share), self.device)

    def interpolate(self, first: Input | Latent, second: Input | Latent, steps: int = 5, seed: int = 0) -> Cohort:
        """Decode even steps from one case's latent to another's.

        Args:
            first: A case or its `Latent`.
            second: Another, with the same kinds of tree.
            steps: How many cases to make, the two reconstructions included.
            seed: As for `decode`.

        Returns:
            A `Cohort`. Each case's provenance has its `share` of the way.

        Example:
            >>> [case.provenance["share"] for case in api.Model("coronary").interpolate(*api.simulate(2), steps=3)]
            [0.0, 0.5, 1.0]
        """
        steps = _STEPS.checked(steps)
        start = first if isinstance(first, Latent) else self.encode(first)
        end = second if isinstance(second, Latent) else self.encode(second)
        cases = Cohort()
        for number, share in enumerate(np.linspace(0, 1, steps).tolist()):
            case = self.decode(self.blend(start, end, share), seed=seed)
            cases.append(replace(case, name=f"{number:04d}", provenance=case.provenance | {"share": share}))
        return cases

    def _cases(self, command: Generate, like: Latent | None = None) -> Cohort:
        """Return cases sampled from the networks in memory, which the user may have changed.

        `command` is never run: it only holds the validated options. `like` is a latent to decode or vary.
        """
        from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

        unsupported = command.passed().keys() - _SAMPLING_OPTIONS
        if unsupported:
            raise InputError(f"`{unsupported.pop()}` is an option of `generate` alone. Leave it out.")
        options = SamplingOptions(
            command.trees, command.tips, command.dominance, command.sex, like, command.variation, command.given_values
        )
        return Cohort(sample_cases(self._model, command.count, command.seed, options, self.device))

    def _checked(self, latent: Latent) -> Latent:
        from PartVesselGen.Logic.generator.latent_checks import checked_latent

        return checked_latent(self._model, latent)
