"""A section that runs commands, with progress, Cancel and a status line."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import Command
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.options import respell
from PartVesselGen.Logic.scene.builders import all_or_nothing
from PartVesselGen.Logic.scene.case_nodes import show_branch
from PartVesselGen.Panel.job import Job, Printed
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import UI, Section
from PartVesselGen.Panel.steps import Steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Done:
    """What a finished task tells the user."""

    status: str
    shown: Sequence[Any] = ()
    """Nodes to bring into view."""
    later: Sequence[Callable[[], Any]] = ()
    """Further additions to the scene, between which the window stays responsive."""


@dataclass(frozen=True)
class Task:
    """A command to run in a child process, and the function that then adds its results to the scene."""

    command: Command[Any]
    finish: Callable[[Printed], Done]


class WorkingSection(Section):
    """A section that runs commands. Its .ui file has an empty widget named `job`, with a layout, for the progress."""

    def __init__(self, name: str, patient: PatientSection) -> None:
        super().__init__(name, patient.host, patient.state)
        self.patient = patient
        self.job: Job | Steps | None = None
        self._controls = self.host.load_ui(str(UI / "Job.ui"))
        self.child("job").layout().addWidget(self._controls)
        self.child("cancel").clicked.connect(self.cancel)
        self.say("status", "")

    def on_click(self, button: str, action: Callable[[], None]) -> None:
        def clicked(*_: Any) -> None:
            with self.reporting():
                action()

        self.child(button).clicked.connect(clicked)

    def offer(self, button: str, obstacle: str) -> None:
        """Enable the section's main button, or disable it and write the obstacle below it."""
        self.allow(button, self.busy or obstacle)
        self.say("reason", "" if self.job else obstacle)

    @property
    def busy(self) -> str:
        return "Wait for the job to end, or cancel it." if self.job else ""

    def refresh(self) -> None:
        super().refresh()
        self.child("running").setVisible(self.job is not None)

    def run(self, command: type[Command[Any]], prepare: Callable[[Path], Task]) -> None:
        """Install what the command needs and start it. `prepare` gets a temporary folder for the job's files."""
        self.widget.setEnabled(False)  # An install lets clicks through.
        try:
            self.host.ensure_packages(command.name)
        except Exception as error:
            raise InputError(f"Nothing was done, as Python packages are missing. {error}.") from error
        finally:
            self.widget.setEnabled(True)
        temporary = tempfile.TemporaryDirectory(prefix="PartVesselGen-", ignore_cleanup_errors=True)
        folder = Path(temporary.name)
        try:
            task = prepare(folder)
        except BaseException:
            temporary.cleanup()
            raise

        if "overwrite" in self.options(command):
            self.choose("overwrite", False)  # A tick holds for one job, and is not saved with the scene.

        def ended(outcome: Printed | str) -> None:
            # The job is still inside its own signal, so it must outlive this call.
            self._ended, self.job = self.job, None
            with ExitStack() as cleanup, self.reporting():
                cleanup.enter_context(temporary)
                if isinstance(outcome, str):
                    self._tell(outcome.replace(f"{folder}{os.sep}", ""))
                else:
                    with all_or_nothing(self.host.scene):
                        done = task.finish(outcome)
                    self._tell(done.status)
                    for node in done.shown:
                        self.host.show(node)
                    if done.later:
                        self._add_later(done, cleanup.pop_all())
            self.state.announce()

        self.job = Job(self.patient.children, self._advance, ended)
        self._advance("Starting", 0, 0)
        self.state.announce()
        self.job.start(task.command.as_arguments(), folder)

    def _add_later(self, done: Done, cleanup: ExitStack) -> None:
        def add(step: Callable[[], Any]) -> None:
            with self.reporting():
                try:
                    step()
                except Exception:
                    self.cancel()
                    raise

        def ended(is_whole: bool) -> None:
            self._ended, self.job = self.job, None
            cleanup.close()
            self._tell(done.status if is_whole else "Cancelled. What was added stays in the scene.")
            self.state.announce()

        self.job = Steps(self.host.qt, [partial(add, step) for step in done.later], self._advance, ended)

    def point_out(self, case: Any, tree: str, branch: int) -> None:
        with self.reporting():
            self.host.look_at(show_branch(case, tree, branch).tolist())

    def cancel(self, *_: Any) -> None:
        if self.job:
            self.job.cancel()

    def scene_closing(self) -> None:
        self.cancel()
        self.say("status", "")

    def close(self) -> None:
        self.cancel()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show errors in the status line. One that left a Qt slot would show only in the Python console."""
        try:
            yield
        except (InputError, OSError) as error:
            self._tell(str(error))
        except Exception as error:
            log.exception("%s failed.", self.name)
            self.say("status", f"The panel met a fault: {error!r}\nThe application log has the details.")

    def _tell(self, message: str) -> None:
        """Show a message, with the panel's labels in place of the keywords of options."""
        self.say("status", respell(message, lambda keyword: self.label_of(keyword) or self.patient.label_of(keyword)))

    def _advance(self, label: str, done: float, total: float) -> None:
        self.say("status", f"{label}...")
        self.child("progress").setRange(0, 100 if done and total else 0)  # With no range, the bar only moves.
        self.child("progress").setValue(round(100 * done / total) if total else 0)
