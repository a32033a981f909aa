"""What a case records about its vessels besides their shape: who named them, and the user's choices."""

from dataclasses import dataclass
from enum import StrEnum


class NameSource(StrEnum):
    """Where a case's vessel names came from. After an edit, only names inferred from the geometry are recomputed."""

    GEOMETRY = "geometry"
    LABELS = "labels"
    USER = "user"
    MODEL = "model"
    SIMULATOR = "simulator"


@dataclass(frozen=True)
class MovedReference:
    """The user's choice of where a lesion's reference diameter is measured. Distances are from the vessel's start."""

    vessel: str
    lesion_mm: float
    reference_mm: float

    @classmethod
    def parse(cls, text: str) -> "MovedReference":
        """Read VESSEL:MM:MM. Raises `ValueError` for any other text."""
        vessel, lesion_mm, reference_mm = text.rsplit(":", 2)
        return cls(vessel, float(lesion_mm), float(reference_mm))
