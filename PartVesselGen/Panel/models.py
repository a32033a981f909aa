"""The choice of a model, in a section with the widgets `model`, `modelFile` and `description`."""

from pathlib import Path

from PartVesselGen.Logic.generator.shipped import DESCRIPTIONS
from PartVesselGen.Panel.section import CHOICE, PATH, Section

FROM_FILE, NO_MODEL = "a model file", "nothing"


class ModelChoice:
    def __init__(self, section: Section, default: str = "coronary", *others: str) -> None:
        self._section = section
        section.bind("model", CHOICE, dict.fromkeys((default, *DESCRIPTIONS, FROM_FILE, *others)))
        section.bind("modelFile", PATH)

    @property
    def value(self) -> str | None:
        name = self._section.value("model")
        return {FROM_FILE: self._section.value("modelFile"), NO_MODEL: None}.get(name, name)

    @property
    def obstacle(self) -> str:
        missing = self._section.value("model") == FROM_FILE and not Path(self.value or "").is_file()
        return "Choose a model file that exists." if missing else ""

    def refresh(self) -> None:
        name = self._section.value("model")
        self._section.child("modelFile").setVisible(name == FROM_FILE)
        self._section.say("description", f"Makes {DESCRIPTIONS[name]}." if name in DESCRIPTIONS else "")
