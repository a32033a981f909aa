"""Chooses the rules by which a case or a tree is read."""

from PartVesselGen.Logic.findings.anatomy import Anatomy
from PartVesselGen.Logic.findings.coronary_anatomy import CoronaryAnatomy
from PartVesselGen.Logic.findings.generic_anatomy import GenericAnatomy
from PartVesselGen.Logic.vessels import Case, Tree

GENERIC: Anatomy = GenericAnatomy()
ANATOMY_RULES: dict[str, Anatomy] = {"coronary": CoronaryAnatomy()}


def anatomy_of(subject: Case | Tree) -> Anatomy:
    """Return the rules for a case or one tree. A loose piece has no known kind, so it gets the generic rules."""
    name = subject.anatomy if isinstance(subject, Case) else subject.kind.anatomy
    return ANATOMY_RULES.get(name, GENERIC)
