"""A list of cases, with the same conveniences as one case."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from PartVesselGen.Logic.runtime import FilePath
from PartVesselGen.Logic.vessels.case import Case

MAX_PRINTED_CASES = 5
MAX_PLOTTED_CASES = 12
PLOT_COLUMNS = 4


class Cohort(list[Any]):
    """A list of cases, which can also be indexed by case name. In a scene it holds case nodes.

    Args:
        cases: The cases that are done.
        rows: For each of them, its row in the manifest or summary.
        failed: The cause for each case that could not be made.

    Example:
        >>> hearts = api.simulate(3)
        >>> hearts["0001"] is hearts[1], len(hearts[:2].to_pandas("trees"))
        (True, 4)
    """

    def __init__(self, cases: Iterable[Any] = (), rows: Sequence[dict[str, Any]] = (), failed: Any = ()) -> None:
        super().__init__(cases)
        self.rows = list(rows)
        self.failed: dict[str, str] = dict(failed)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            for item, case in zip(self, self._cases(), strict=True):
                if case.name == key:
                    return item
            raise KeyError(self.failed.get(key, f"there is no case {key!r}."))
        selection = super().__getitem__(key)
        return Cohort(selection, self.rows[key]) if isinstance(key, slice) else selection

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str):
            return any(case.name == key for case in self._cases())
        return super().__contains__(key)

    def __repr__(self) -> str:
        origins = Counter(getattr(item, "origin", "nodes") for item in self)
        counts = [f"{count} {origin}" for origin, count in origins.items()]
        if self.failed:
            counts.append(f"{len(self.failed)} failed")
        lines = [f"Cohort: {', '.join(counts) or 'empty'}"]
        lines += [f"  {repr(case).splitlines()[0]}" for case in self[:MAX_PRINTED_CASES]._cases()]
        if len(self) > MAX_PRINTED_CASES:
            lines.append("  ...")
        return "\n".join(lines)

    def to_pandas(self, table: str = "branches") -> Any:
        """Measure all cases into one table.

        Args:
            table: `branches`, `trees`, `vessels`, `lesions`, `segments` or `aneurysms`.

        Returns:
            A `pandas.DataFrame`, whose `case` column tells the cases apart.

        Example:
            >>> api.simulate(2).to_pandas("trees")["case"].tolist()
            ['0000', '0000', '0001', '0001']
        """
        from PartVesselGen.Logic.pipeline.measure_tables import measures_frame

        return measures_frame(self._cases(), table)

    def to_networkx(self) -> Any:
        """Join the graphs of `Case.to_networkx` into one.

        Returns:
            A `networkx.DiGraph` with nodes numbered from 0, each with a `case` attribute.

        Example:
            >>> {case for _, case in api.simulate(2).to_networkx().nodes(data="case")} == {"0000", "0001"}
            True
        """
        import networkx

        graphs = [case.to_networkx() for case in self._cases()]
        graph = networkx.disjoint_union_all([networkx.DiGraph(), *graphs])
        graph.graph.clear()  # It would hold the last case's name.
        return graph

    def to_polydata(self) -> Any:
        """Join the centerlines of `Case.to_polydata` into one data set.

        Returns:
            A `vtkPolyData` in RAS and mm, whose cell array `CaseId` has each line's index in the cohort.

        Example:
            >>> api.simulate(2).to_polydata().GetCellData().GetArray("CaseId").GetRange()
            (0.0, 1.0)
        """
        from PartVesselGen.Logic.formats.vtp import cohort_to_polydata

        return cohort_to_polydata(self._cases())

    def plot(self, view: str = "front") -> Any:
        """Draw the first 12 cases side by side, to one scale.

        Args:
            view: `front`, `left` or `above`.

        Returns:
            A matplotlib `Figure`, which a notebook shows and `savefig` writes.

        Example:
            >>> api.simulate(2).plot().savefig("hearts.png")
        """
        from PartVesselGen.Logic.plotting.render import figure_of

        return figure_of(self[:MAX_PLOTTED_CASES]._cases(), [view], min(len(self), PLOT_COLUMNS))

    def save(self, folder: FilePath, formats: str | Sequence[str] = "vtp", **options: Any) -> Any:
        """Write every case and a summary to a folder, as `export` does.

        Args:
            folder: Where to write.
            formats: The output formats.
            **options: Any other option of `export`, such as `spacing_mm` or `overwrite`.

        Returns:
            The `Report` of `export`.

        Example:
            >>> api.simulate(2).save("hearts", "swc").files[-1].name
            '0001.swc'
        """
        from PartVesselGen.Logic.commands.extract import Export

        return Export(self._cases(), folder, formats, **options).run()

    def _cases(self) -> list[Case]:
        """Return the items as cases, reading any that are nodes."""
        from PartVesselGen.Logic.pipeline.loading import as_case

        return [as_case(item) for item in self]
