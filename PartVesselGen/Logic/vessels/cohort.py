"""A list of cases, with the same conveniences as one case."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from PartVesselGen.Logic.runtime import FilePath
from PartVesselGen.Logic.vessels.case import Case

MAX_PRINTED, MAX_PLOTTED = 5, 12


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
        self.rows, self.failed = list(rows), dict[str, str](failed)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            for item, case in zip(self, self._cases(), strict=True):
                if case.name == key:
                    return item
            raise KeyError(self.failed.get(key, f"there is no case {key!r}."))
        found = super().__getitem__(key)
        return Cohort(found, self.rows[key]) if isinstance(key, slice) else found

    def __contains__(self, key: object) -> bool:
        return any(case.name == key for case in self._cases()) if isinstance(key, str) else super().__contains__(key)

    def __repr__(self) -> str:
        origins = Counter(getattr(case, "origin", "nodes") for case in self)
        counts = [f"{count} {what}" for what, count in (origins + Counter(failed=len(self.failed))).items()]
        lines = [f"  {repr(case).splitlines()[0]}" for case in self[:MAX_PRINTED]._cases()]
        return "\n".join([f"Cohort: {', '.join(counts) or 'empty'}", *lines, *["  ..."] * (len(self) > MAX_PRINTED)])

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
        from PartVesselGen.Logic.pipeline.measure_tables import data_frame, table_rows

        return data_frame(table, lambda: (row for case in self._cases() for row in table_rows(case, [table])[table]))

    def to_networkx(self) -> Any:
        """Join the graphs of `Case.to_networkx` into one.

        Returns:
            A `networkx.DiGraph` with nodes numbered from 0, each with a `case` attribute.

        Example:
            >>> {case for _, case in api.simulate(2).to_networkx().nodes(data="case")} == {"0000", "0001"}
            True
        """
        import networkx

        graph = networkx.disjoint_union_all([networkx.DiGraph(), *(case.to_networkx() for case in self._cases())])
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

        return figure_of(self[:MAX_PLOTTED]._cases(), [view], min(len(self), 4))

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
        from PartVesselGen.Logic.pipeline.loading import as_case

        return [as_case(item) for item in self]
