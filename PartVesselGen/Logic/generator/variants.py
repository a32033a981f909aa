"""Variants of one patient. The networks vary the healthy anatomy, and the patient's lesions are then put back."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from PartVesselGen.Logic.editing.lesion_transfer import Disease
from PartVesselGen.Logic.editing.restoring import without_narrowings
from PartVesselGen.Logic.generator.model import Model
from PartVesselGen.Logic.generator.sampling import Draw, Sampler, SamplingOptions
from PartVesselGen.Logic.vessels import Case

log = logging.getLogger(__name__)


class VariantSampler(Sampler):
    """If `healthy`, the variants get the patient's aneurysms alone."""

    def __init__(
        self, model: Model, seed: int, options: SamplingOptions, patient: Case, healthy: bool, device: str | None = None
    ) -> None:
        patient = patient.without_grown()
        self._disease, self._is_healthy = Disease(patient), healthy
        anatomy = without_narrowings(self._disease.without_aneurysms(patient))
        super().__init__(model, seed, replace(options, like=anatomy), device)
        if self._disease.gaps and not healthy:
            vessels = ", ".join(self._disease.gaps)
            log.warning(
                "%s: its variants run through the gaps in its %s, which may be occlusions.", patient.name, vessels
            )

    def cases(self, draws: Sequence[Draw]) -> list[Case]:
        cases = super().cases(draws)
        if self._is_healthy:
            cases = [
                replace(without_narrowings(case), provenance=case.provenance | {"healthy": True}) for case in cases
            ]
        return [self._disease.given_to(case, with_stenoses=not self._is_healthy) for case in cases]


def healthy_twin(model: Model, patient: Case, device: str | None = None) -> Case:
    """The model's reconstruction of the patient, without the narrowings."""
    (twin,) = VariantSampler(model, 0, SamplingOptions(variation=0.0), patient, True, device).cases([Draw(0)])
    return replace(twin, name=f"{patient.name} healthy twin")
