"""Runs a job on every case of a cohort, and keeps account of those that fail."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from PartVesselGen.Logic.runtime.batch import run_each
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.inputs import Node, Source
from PartVesselGen.Logic.verbs.loading import InputOptions, load
from PartVesselGen.Logic.vessels.case import Case

Result = TypeVar("Result")
log = logging.getLogger(__name__)


@dataclass
class Report:
    """What a verb did."""

    files: list[Path] = field(default_factory=list)
    cases: list[dict[str, Any]] = field(default_factory=list)
    """One row for each case that is done."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause for each case that is not."""
    nodes: list[Any] = field(default_factory=list)
    """What was added to the scene, if an input was a node or a scene was given."""


def for_each(
    job: Callable[..., Result],
    sources: Sequence[Source],
    arguments: tuple[Any, ...],
    report: Report,
    jobs: int,
    progress: Progress,
    label: str,
) -> Iterator[tuple[Source, Result]]:
    """The results of `job(source, *arguments)`. Failures go into the report; if all fail, that is a refusal."""
    progress(label, 0, len(sources))
    for done, (source, result) in enumerate(_results(job, sources, arguments, jobs), 1):
        if isinstance(result, InputError):
            subject = source.content if isinstance(source.content, Path) else source.name
            report.failed[source.name] = cause = str(result) if result.named else f"{subject}: {result}"
            if len(report.failed) == len(sources) and not report.cases:
                raise InputError(cause, named=True)
            log.error("%s", cause)
        else:
            yield source, result
        progress(label, done, len(sources))


def _results(
    job: Callable[..., Result], sources: Sequence[Source], arguments: tuple[Any, ...], jobs: int
) -> Iterator[tuple[Source, Result | InputError]]:
    """A node cannot leave this process, and a stored volume shares its blocks out from here."""
    stay = {s for s in sources if isinstance(s.content, Node) or s.is_chunked}
    for here in (True, False):
        batch = [source for source in sources if (source in stay) is here]
        for number, result in run_each(job, [(source, *arguments) for source in batch], jobs, here):
            yield batch[number], result


def load_cohort(
    sources: Sequence[Source], options: InputOptions, report: Report, jobs: int, progress: Progress
) -> list[Case]:
    """The cases that can be read, by name, for a job that uses their trees alone."""
    part = Report()
    if all(isinstance(source.content, Case) for source in sources):
        cases = [load(source, options) for source in sources]
    else:
        cases = [case for _, case in for_each(load, sources, (options,), part, jobs, progress, "Reading cases")]
    cases.sort(key=lambda case: case.name)
    report.failed |= part.failed
    report.cases += [{"case": case.name} for case in cases]
    if loose := sum(len(case.loose) for case in cases):
        log.warning("%d loose pieces belong to no tree, and are left out.", loose)
    for warning, count in Counter(warning for case in cases for warning in case.quality.warnings).most_common(5):
        log.warning("%d of the cases: %s", count, warning)
    return cases
