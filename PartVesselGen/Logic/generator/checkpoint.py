"""A stopped training's state, kept as safetensors so that loading it runs nothing."""

import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor, nn

from PartVesselGen.Logic.generator.model import read_tensors, write_tensors
from PartVesselGen.Logic.runtime.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class History:
    """One stage's training so far."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    seconds: float = 0.0
    finished: bool = False


@dataclass
class Checkpoint:
    path: Path | None
    fingerprint: str
    """Of the cases and settings: a checkpoint of any other run is not resumed."""
    histories: dict[str, History] = field(default_factory=dict)
    groups: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """The current stage's optimiser state and best weights."""

    def save(self, networks: nn.Module) -> None:
        if self.path is None:
            return
        groups = self.groups | {"weights": networks.state_dict()}
        tensors = {f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()}
        histories = {stage: asdict(history) for stage, history in self.histories.items()}
        write_tensors(self.path, tensors, {"fingerprint": self.fingerprint, "histories": histories})

    def resume(self, networks: nn.Module) -> None:
        if self.path is None or not self.path.is_file():
            return
        try:
            tensors, header = read_tensors(self.path)
        except InputError:
            tensors, header = {}, {}
        if header.get("fingerprint") != self.fingerprint:
            log.warning("%s is damaged or from other cases or settings; starting afresh.", self.path)
            return
        for key, value in tensors.items():
            group, _, name = key.partition("/")
            self.groups.setdefault(group, {})[name] = value
        networks.load_state_dict(self.groups.pop("weights"))
        self.histories = {stage: History(**history) for stage, history in header["histories"].items()}
        log.info("Resuming from %s.", self.path)
