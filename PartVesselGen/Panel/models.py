"""Lets the user choose a generative model, in any section with the widgets `model`, `modelFile` and `description`."""

from pathlib import Path

from PartVesselGen.Logic.generator.shipped import DESCRIPTIONS
from PartVesselGen.Panel.section import CHOICE, PATH, Section

# Entries of the list of models, besides the names of the shipped ones.
FROM_FILE = "a model file"
NOTHING_CHOSEN = "nothing"


class ModelChoice:
    def __init__(self, section: Section, default: str = "coronary", *others: str) -> None:
        """List `default` first, then the shipped models, a model file and any `others`."""
        self._section = section
        section.bind("model", CHOICE, dict.fromkeys((default, *DESCRIPTIONS, FROM_FILE, *others)))
        section.bind("modelFile", PATH)

    @property
    def value(self) -> str | None:
        """The name of a shipped model, the path of a model file, or None for no model."""
        name = self._section.value("model")
        if name == FROM_FILE:
            return self._section.value("modelFile")
        return None if name == NOTHING_CHOSEN else name

    @property
    def obstacle(self) -> str:
        """Why the choice cannot be used, or "" if it can."""
        if self._section.value("model") == FROM_FILE and not Path(self.value or "").is_file():
            return "Choose a model file that exists."
        return ""

    def refresh(self) -> None:
        name = self._section.value("model")
        self._section.child("modelFile").setVisible(name == FROM_FILE)
        self._section.set_label("description", f"Makes {DESCRIPTIONS[name]}." if name in DESCRIPTIONS else "")
