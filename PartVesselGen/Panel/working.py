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
from PartVesselGen.Logic.scene.views import look_at
from PartVesselGen.Panel import packages
from PartVesselGen.Panel.job import CommandOutput, Job
from PartVesselGen.Panel.patient import PatientSection
from PartVesselGen.Panel.section import UI, Section
from PartVesselGen.Panel.steps import Steps
from PartVesselGen.Panel.views import Subject

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskResult:
    """What a finished task tells the user."""

    status: str
    show: Callable[[], None] | None = None
    """Brings the result into the views. It is called once the nodes have been added, as views ignore a batch."""
    later: Sequence[Callable[[], Any]] = ()
    """Functions that add more to the scene afterwards, one in each turn of the event loop."""


@dataclass(frozen=True)
class Task:
    """A command to run in a child process, and the function that then adds its results to the scene."""

    command: Command[Any]
    finish: Callable[[CommandOutput], TaskResult]
    preview: Callable[[CommandOutput], None] = lambda _: None
    """Shows the part of the result that the command may report while it still runs."""


class WorkingSection(Section):
    """A section that runs commands. Its .ui file has an empty widget named `job`, with a layout, for the progress."""

    def __init__(self, name: str, patient: PatientSection) -> None:
        super().__init__(name, patient.host, patient.state)
        self.patient = patient
        self.views = patient.views
        self.job: Job | Steps | None = None
        self._last_job: Job | Steps | None = None
        self._controls = self.host.load_ui(str(UI / "Job.ui"))
        self.child("job").layout().addWidget(self._controls)
        self.child("cancel").clicked.connect(self.cancel)
        self.set_label("status", "")

    def on_click(self, button: str, action: Callable[[], None]) -> None:
        """Make a button call `action`, with any error shown in the status line."""

        def clicked(*_: Any) -> None:
            with self.showing_errors():
                action()

        self.child(button).clicked.connect(clicked)

    def enable_main_button_unless(self, button: str, obstacle: str) -> None:
        """Enable the section's main button, or disable it and write the obstacle below it."""
        self.enable_unless(button, self.busy or obstacle)
        self.set_label("reason", "" if self.job else obstacle)

    @property
    def busy(self) -> str:
        """The obstacle to starting a job while another one runs, or "" if none does."""
        return "Wait for the job to end, or cancel it." if self.job else ""

    def refresh(self) -> None:
        super().refresh()
        self.child("running").setVisible(self.job is not None)

    def run(self, command: type[Command[Any]], prepare: Callable[[Path], Task], packages_of: str = "") -> None:
        """Install the packages that a command needs, and start it in a child process.

        `prepare` is given a temporary folder for the job's files, and returns the task to run. `packages_of` replaces
        the command's name in choosing the packages.
        """
        self._ensure_packages(packages_of or command.name)
        temporary = tempfile.TemporaryDirectory(prefix="PartVesselGen-", ignore_cleanup_errors=True)
        folder = Path(temporary.name)
        try:
            task = prepare(folder)
        except BaseException:
            temporary.cleanup()
            raise

        if "overwrite" in self.options(command):
            self.choose("overwrite", False)  # The tick box applies to one job only, and is not saved with the scene.

        def ended(outcome: CommandOutput | str) -> None:
            self._release_job()
            with ExitStack() as cleanup, self.showing_errors():
                cleanup.enter_context(temporary)
                if isinstance(outcome, str):
                    self._show_status(outcome.replace(f"{folder}{os.sep}", ""))
                else:
                    self._add_results(task, outcome, cleanup)
            self.state.update_panel()

        self.job = Job(self.patient.processes, self._show_progress, ended, task.preview)
        self._show_progress("Starting", 0, 0)
        self.state.update_panel()
        self.job.start(task.command.as_arguments(), folder)

    def run_on_patient(self, command: type[Command[Any]], prepare: Callable[[Path], Task]) -> None:
        """Run a command that measures the lumen from the patient's scan, if one is chosen."""
        self.run(command, prepare, packages.WITH_SCAN if self.patient.value("scan") else "")

    def _ensure_packages(self, command: str) -> None:
        self.widget.setEnabled(False)  # Clicks are still delivered during an install.
        try:
            self.host.ensure_packages(command)
        except Exception as error:
            raise InputError(f"Nothing was done, as Python packages are missing. {error}.") from error
        finally:
            self.widget.setEnabled(True)

    def _release_job(self) -> None:
        """Mark the job as over. A reference keeps it alive, as one of its own Qt signals is still being handled."""
        self._last_job = self.job
        self.job = None

    def _add_results(self, task: Task, printed: CommandOutput, cleanup: ExitStack) -> None:
        """Add a finished task's results to the scene and show them.

        `cleanup` removes the job's files. If the result has later steps, it is put off until they have ended.
        """
        with all_or_nothing(self.host.scene):
            result = task.finish(printed)
        self._show_status(result.status)
        if result.show:
            result.show()
        if result.later:
            self._add_later(result, cleanup.pop_all())

    def _add_later(self, result: TaskResult, cleanup: ExitStack) -> None:
        """Run the remaining additions as a job of their own, which stops at the first error, and then clean up."""

        def add(step: Callable[[], Any]) -> None:
            with self.showing_errors():
                try:
                    step()
                except Exception:
                    self.cancel()
                    raise

        def ended(is_complete: bool) -> None:
            self._release_job()
            cleanup.close()
            self._show_status(result.status if is_complete else "Cancelled. What was added stays in the scene.")
            self.state.update_panel()

        steps = [partial(add, step) for step in result.later]
        self.job = Steps(self.host.qt, steps, self._show_progress, ended)

    def highlight_branch(self, subject: Subject, case: Any, tree: str, branch: int) -> None:
        """Highlight a branch of a case node, and move the slice views to its midpoint in the subject's scan."""
        with self.showing_errors():
            self.views.return_to(subject)
            self.views.show_scan(subject)
            look_at(self.host.scene, show_branch(case, tree, branch))
            self.state.update_panel()

    def cancel(self, *_: Any) -> None:
        if self.job:
            self.job.cancel()

    def scene_closing(self) -> None:
        self.cancel()
        self.set_label("status", "")

    def close(self) -> None:
        self.cancel()

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Show the block's errors in the status line. From a Qt slot, they would reach only the Python console."""
        try:
            yield
        except (InputError, OSError) as error:
            self._show_status(str(error))
        except ModuleNotFoundError as error:  # A saved scene can be edited before any job has installed the packages.
            self._install_for_scene(error)
        except Exception as error:
            log.exception("%s failed.", self.name)
            self.set_label("status", f"The panel met a fault: {error!r}\nThe application log has the details.")

    def _install_for_scene(self, error: ModuleNotFoundError) -> None:
        try:
            self._ensure_packages("measure")
            self._show_status(f"The Python package {error.name} was missing. Try again.")
        except InputError as refusal:
            self._show_status(str(refusal))

    def _show_status(self, message: str) -> None:
        """Show a message, with the panel's labels in place of the keywords of options."""
        self.set_label(
            "status", respell(message, lambda keyword: self.label_of(keyword) or self.patient.label_of(keyword))
        )

    def _show_progress(self, label: str, done: float, total: float) -> None:
        self.set_label("status", f"{label}...")
        self.child("progress").setRange(0, 100 if done and total else 0)  # An empty range shows a busy indicator.
        self.child("progress").setValue(round(100 * done / total) if total else 0)
