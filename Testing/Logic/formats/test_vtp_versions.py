from pathlib import Path

import numpy as np

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import Quality


def test_a_file_of_format_1_opens_whole():
    case = api.read_case(Path(__file__).parent / "data" / "format-1.vtp")
    (tree,), (piece,) = case.trees, case.loose
    assert (tree.name, tree.kind, piece.name) == ("left-coronary", api.Kind.LEFT_CORONARY, "bit")
    assert [(b.name, b.parent, b.radii_mm[1]) for b in tree.branches] == [("LM", -1, 1), ("LAD", 0, 1), ("", 0, 0.5)]
    assert np.array_equal(tree.tips_mm, [[8, 3, 0], [8, -3, 0]])
    assert (case.origin, case.provenance) == (api.Origin.EXTRACTED, {"method": "voxel"})
    assert (case.quality, case.mask, case.lesions) == (Quality(0.9, 1, 2, 3, ("Old.",)), None, ())
