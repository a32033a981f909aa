"""Registers the Slicer module. Child processes import this file too, and they have no Qt."""

import sys
from pathlib import Path
from typing import Any

if __name__ == "PartVesselGen":
    # Slicer loads this file as the module. Making it a package gives Logic one import path everywhere,
    # and forgetting the old submodules lets Reload see edits.
    __path__ = [str(Path(__file__).parent)]
    for _name in [name for name in sys.modules if name.startswith("PartVesselGen.")]:
        del sys.modules[_name]

if hasattr(sys.modules.get("slicer"), "app"):
    from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget

    class PartVesselGen(ScriptedLoadableModule):
        def __init__(self, parent: Any) -> None:
            super().__init__(parent)
            parent.title = "PartVesselGen"
            parent.categories = ["Vascular Modeling Toolkit"]
            parent.contributors = ["The PartVesselGen developers"]
            parent.helpText = "Generates blood vessels. Research software, not a medical device."
            parent.acknowledgementText = (
                "The method follows Chen et al., Hierarchical Part-based Generative Model for Realistic 3D "
                "Blood Vessel. The cerebral model learned from BraVa (Wright et al. 2013), and the coronary "
                "model from a simulated cohort."
            )

    class PartVesselGenWidget(ScriptedLoadableModuleWidget):
        def setup(self) -> None:
            from PartVesselGen.Panel.desktop import desktop_host
            from PartVesselGen.Panel.generate import GenerateSection

            super().setup()
            self.section = GenerateSection(desktop_host())
            self.layout.addWidget(self.section.widget)
            self.layout.addStretch(1)

        def cleanup(self) -> None:
            self.section.close()
