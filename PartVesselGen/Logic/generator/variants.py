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
        if self._disease.ungraded and not healthy:
            message = "%s: a gap or a waist in its %s cannot be graded. It may be a lesion, but its variants lack it."
            log.warning(message, patient.name, ", ".join(self._disease.ungraded))

    def cases(self, draws: Sequence[Draw]) -> list[Case]:
        notes = {"healthy": True} if self._is_healthy else {}
        # A narrowing that the networks drew is not the patient's.
        cases = [replace(without_narrowings(case), provenance=case.provenance | notes) for case in super().cases(draws)]
        return [self._disease.given_to(case, with_stenoses=not self._is_healthy) for case in cases]


def healthy_twin(model: Model, patient: Case, device: str | None = None) -> Case:
    """The model's reconstruction of the patient, without the narrowings."""
    (twin,) = VariantSampler(model, 0, SamplingOptions(variation=0.0), patient, True, device).cases([Draw(0)])
    return replace(twin, name=f"{patient.name} healthy twin")
