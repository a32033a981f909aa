"""Chooses the rules by which a case or a tree is read."""

from PartVesselGen.Logic.findings.anatomy import Anatomy
from PartVesselGen.Logic.findings.coronary_anatomy import CoronaryAnatomy
from PartVesselGen.Logic.findings.generic_anatomy import GenericAnatomy
from PartVesselGen.Logic.vessels import Case, Tree

GENERIC: Anatomy = GenericAnatomy()
ANATOMY_RULES: dict[str, Anatomy] = {"coronary": CoronaryAnatomy()}


def anatomy_of(subject: Case | Tree) -> Anatomy:
    """Return the rules for a whole case, or for one tree by its kind. A heart's loose piece is of no known kind."""
    name = subject.anatomy if isinstance(subject, Case) else subject.kind.anatomy
    return ANATOMY_RULES.get(name, GENERIC)
