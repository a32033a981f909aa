"""What a model gives a comparison: the patient's healthy twin, and a place among its unconditional samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.comparison.artery_ranks import artery_ranks
from PartVesselGen.Logic.comparison.generated_records import ClosestCase, SearchedCases, TwinSummary
from PartVesselGen.Logic.comparison.matching import Match, check_plausible, closest_cases, distances_in_place
from PartVesselGen.Logic.comparison.model_samples import ModelSamples, stored_samples
from PartVesselGen.Logic.comparison.usual_form import by_territory, from_usual_form, has_one_tree_for_each_side
from PartVesselGen.Logic.coronary.anastomoses import without_grafts_and_veins
from PartVesselGen.Logic.editing.healthy_calibre import with_dips_filled
from PartVesselGen.Logic.editing.restoring import without_narrowings
from PartVesselGen.Logic.findings.lumen import as_lumen_tubes
from PartVesselGen.Logic.findings.reading import Findings, read_findings
from PartVesselGen.Logic.generator.model import TrainedModel, check_comparable
from PartVesselGen.Logic.generator.sampling import SamplingOptions, derived_origin, sample_cases
from PartVesselGen.Logic.generator.variants import healthy_twin
from PartVesselGen.Logic.runtime import InputError, Progress
from PartVesselGen.Logic.runtime.memo import Memo
from PartVesselGen.Logic.vessels import Case, Floats, NameSource
from PartVesselGen.Logic.vessels.connections import with_connections_attached

LISTED_CASES = 5
CASES_BEFORE_REFUSAL = 64
"""Fewer generated cases may all be unlike a true coronary tree, so a patient is refused only after so many."""


@dataclass(frozen=True, eq=False)
class GeneratedAnatomy:
    searched: SearchedCases
    candidates: Sequence[Case]
    """The cases that were searched."""
    ranking: tuple[ClosestCase, ...]
    """The few candidates that are closest to the patient, the closest first."""
    closest: Case
    """The closest candidate, aligned with the patient and cut to the patient's reach."""
    twin: Case
    twin_summary: TwinSummary
    """Without its `arteries`, which `with_losses` adds once the flow is known."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AnatomySearch:
    """How to generate the cases that a patient is set beside. Its fields are the options of `compare`."""

    model: TrainedModel
    model_title: str
    count: int
    seed: int | None
    sex: str | None
    device: str | None
    is_anatomy_stated: bool
    progress: Progress
    memo: Memo
    """A cache of the unconditional samples, which can serve the next patient too."""

    def run(self, patient: Findings) -> GeneratedAnatomy:
        """Find the closest cases, rank the arteries and fit the twin. Raises `InputError` if the model does not fit.

        Only the native arteries take part. For a mirrored heart or a child's, the model's cases are mirrored or scaled.
        """
        arteries = by_territory(patient.case)
        to_patient = from_usual_form(patient)
        check_comparable(self.model, arteries.transformed(np.linalg.inv(to_patient)))
        samples = self._samples(arteries, self.count)
        self.progress("Aligning", 0, 1)
        matches = closest_cases(arteries, samples.in_form(to_patient), LISTED_CASES)
        self._check_plausible(arteries, matches, to_patient)
        closest = matches[0].case
        ranks = artery_ranks(patient, samples.norms, are_lumens_round=self.model.is_simulated)
        self.progress("Fitting the healthy twin", 0, 1)
        is_reconstructed = has_one_tree_for_each_side(patient.case) and self.model.base is None
        twin = self._reconstructed_twin(patient, to_patient) if is_reconstructed else _widened_twin(patient)
        distances = distances_in_place(arteries, by_territory(twin))
        return GeneratedAnatomy(
            searched=SearchedCases(self.model_title, closest.origin, self.count, closest.provenance["seed"], ranks),
            candidates=samples.cases,
            ranking=tuple(ClosestCase(match.case.name, match.distances) for match in matches),
            closest=closest,
            twin=twin,
            twin_summary=TwinSummary(
                twin.name, twin.origin, distances.chamfer_mm, distances.hausdorff_mm, is_reconstructed
            ),
        )

    def _reconstructed_twin(self, patient: Findings, to_patient: Floats) -> Case:
        """Fit the twin to the native arteries in their usual form, and give it the patient's side and size."""
        arteries = by_territory(patient.case)
        if arteries is not patient.case or not np.array_equal(to_patient, np.eye(3)):
            patient = read_findings(arteries.transformed(np.linalg.inv(to_patient)))
        return healthy_twin(self.model, patient, self.device).transformed(to_patient)

    def _check_plausible(self, patient: Case, matches: Sequence[Match], to_patient: Floats) -> None:
        """Raise `InputError` if no generated case is like the patient. After a small search, try more cases first."""
        is_stated = self.is_anatomy_stated or patient.name_source in (NameSource.LABELS, NameSource.USER)
        try:
            check_plausible(patient, matches, is_stated)
        except InputError:
            if self.count >= CASES_BEFORE_REFUSAL or not matches:
                raise
            more_candidates = self._samples(patient, CASES_BEFORE_REFUSAL).in_form(to_patient)
            check_plausible(patient, closest_cases(patient, more_candidates, 1), is_stated)

    def _samples(self, patient: Case, count: int) -> ModelSamples:
        """Return `count` generated cases to search.

        If this model generated the patient and no seed is given, they are the block of cases, from the patient's own
        seed, that includes the patient's number.
        """
        seed = self.seed or 0
        first = 0
        sex = self.sex if self.sex in self.model.layouts.values("sex") else None
        if self.seed is None and patient.provenance.get("model") == self.model.fingerprint:
            seed = patient.provenance.get("seed", 0)
            first = patient.provenance.get("number", 0) // count * count
            sex = None

        def generate() -> ModelSamples:
            stored = stored_samples(self.model.fingerprint, sex, seed, range(first, first + count))
            if stored:
                return stored
            cases: list[Case] = []
            self.progress("Generating", 0, count)
            for case in sample_cases(self.model, count, seed, SamplingOptions(sex=sex), self.device, first):
                cases.append(case)
                self.progress("Generating", len(cases), count)
            return ModelSamples(tuple(cases))

        return self.memo.get((self.model.fingerprint, count, seed, first, sex, self.device), generate)


def _widened_twin(patient: Findings) -> Case:
    """Return the native trees without their narrowings. The model would force each into the usual pattern of forks."""
    case = patient.case
    widened = without_narrowings(read_findings(without_grafts_and_veins(case)))
    widened = with_dips_filled(as_lumen_tubes(widened))
    twin = Case(
        f"{case.name} healthy twin",
        widened.trees,
        origin=derived_origin(case),
        name_source=case.name_source,
        dropped_mask_voxel_mm=case.voxel_mm,
    )
    return with_connections_attached(twin)
