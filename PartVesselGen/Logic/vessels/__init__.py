"""The data model (cases, trees, branches, volumes and meshes) and the basic geometry that works on it."""

from PartVesselGen.Logic.vessels.annotations import MovedReference, NameSource
from PartVesselGen.Logic.vessels.arrays import (
    AREA,
    BRIDGED,
    COLUMNS,
    DOME,
    GREATEST_WIDTH,
    GROWN,
    JUNCTION,
    LEAST_WIDTH,
    MARK,
    OPENING,
    RADIUS,
    SECTION,
    XYZ,
    XYZR,
    Bools,
    Floats,
    Ints,
    is_invented,
)
from PartVesselGen.Logic.vessels.case import Case, Quality
from PartVesselGen.Logic.vessels.cohort import Cohort
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.lesion import InsertedLesion
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.origin import Origin
from PartVesselGen.Logic.vessels.tree import Branch, Tree, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume
