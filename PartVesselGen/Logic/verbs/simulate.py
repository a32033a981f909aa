"""`simulate`: coronary cases from the simulator."""

import os
from collections.abc import Sequence
from typing import Any

from PartVesselGen.Logic.coronary.simulator import DOMINANCES, simulate_case
from PartVesselGen.Logic.runtime.cluster import clustered
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.disease import Disease, Specs
from PartVesselGen.Logic.verbs.inputs import scene_for
from PartVesselGen.Logic.verbs.numbered import Made, check_folder, check_numbers, collect
from PartVesselGen.Logic.verbs.writing import EDGE, EXTENSION, WALL_MM, Output, Sizes


@clustered
def simulate(
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    dominance: str | None = None,
    stenosis: Specs = None,
    aneurysm: Specs = None,
    spacing_mm: float | None = None,
    extension_diameters: float = EXTENSION,
    edge_radii: float = EDGE,
    wall_mm: float = WALL_MM,
    scene: Any = None,
    jobs: int = 1,
    progress: Progress = silent,
) -> Made:
    """Simulated coronary trees, which the `coronary` model learns from. With `out`, they are also written there.

    With a `scene`, they are added to it and their case nodes are returned.
    A case that cannot take its lesions or be written is left out, and the result's `failed` has the cause.
    """
    check_numbers(count, seed, jobs)
    if dominance not in (None, *DOMINANCES):
        raise InputError(f"there is no dominance {dominance!r}. Choose from {', '.join(DOMINANCES)}.")
    scene = scene_for(scene)
    sizes, disease = Sizes(spacing_mm, extension_diameters, edge_radii, wall_mm), Disease.of(stenosis, aneurysm, seed)
    output = None if out is None else Output.of(out, formats, sizes)
    if output:
        check_folder(output, count)
    made = (simulate_case(seed, number, dominance) for number in range(count))
    return collect(made, count, disease, output, scene, jobs, progress)
