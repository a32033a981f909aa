"""`simulate`: coronary cases from the simulator."""

import os
from collections.abc import Sequence
from typing import Any

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.simulation.coronary import DOMINANCES, simulate_case
from PartVesselGen.Logic.verbs.inputs import scene_for
from PartVesselGen.Logic.verbs.numbered import check_folder, check_numbers, collect
from PartVesselGen.Logic.verbs.showing import case_nodes
from PartVesselGen.Logic.verbs.writing import Output


def simulate(
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    dominance: str | None = None,
    spacing_mm: float | None = None,
    scene: Any = None,
    progress: Progress = silent,
) -> list[Any]:
    """Simulated coronary trees, which the `coronary` model learns from. With `out`, they are also written there.

    With a `scene`, they are added to it and their case nodes are returned.
    """
    check_numbers(count, seed)
    if dominance not in (None, *DOMINANCES):
        raise InputError(f"there is no dominance {dominance!r}. Choose from {', '.join(DOMINANCES)}.")
    scene = scene_for(scene)
    output = None if out is None else Output.of(out, formats, spacing_mm)
    if output:
        check_folder(output, count)
    cases = collect((simulate_case(seed, number, dominance) for number in range(count)), count, output, progress)
    return cases if scene is None else case_nodes(scene, cases)
