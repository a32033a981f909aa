"""Writes the formats for flow solvers and printers. Those for solvers all get the conditions of one solved flow."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from PartVesselGen.Logic.coronary.aortic_root import with_aortic_root
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.findings.reasons import SCAN_REASONS
from PartVesselGen.Logic.findings.records import Band
from PartVesselGen.Logic.findings.wording import reasons_text
from PartVesselGen.Logic.flow.assumed_branches import Stub, with_assumed_branches
from PartVesselGen.Logic.flow.cap_conditions import with_conditions
from PartVesselGen.Logic.flow.closed_gaps import with_closed_gaps_cut, with_occlusions_cut
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.svzerod import write_svzerod
from PartVesselGen.Logic.formats.cfd import write_flow_surface
from PartVesselGen.Logic.formats.file_names import file_stem, free_name
from PartVesselGen.Logic.formats.invented import origin_of_solid
from PartVesselGen.Logic.formats.polydata import write_stl
from PartVesselGen.Logic.pipeline.options import MeshOptions
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.phantom import phantom
from PartVesselGen.Logic.surfaces.volume_mesh import volume_mesh
from PartVesselGen.Logic.vessels import DOME, MARK, Case, Kind, Origin, Tree
from PartVesselGen.Logic.vessels.connections import connected_groups
from PartVesselGen.Logic.vessels.mesh import FlowSurface


@dataclass(frozen=True, eq=False)
class _CappedTree:
    """The surface of a tree and of all that is joined to it."""

    stem: str
    surface: FlowSurface
    pieces: list[Tree]
    origin: Origin
    solved_pieces: list[Tree]
    """Those of the flow, which keep what lies beyond an occlusion and have no aorta. Without a flow, none."""


@dataclass(frozen=True, eq=False)
class SolverWriter:
    """Writes one case in any of these formats, and solves its flow and meshes its surfaces only once."""

    case: Case
    options: MeshOptions
    unstented: Case | None = None
    """If the case has been stented, the one whose vascular beds it keeps."""

    def write_cfd(self, folder: Path) -> list[str]:
        for each in self._capped:
            write_flow_surface(each.surface, each.origin, folder / each.stem)
        return self._surface_warnings("cfd")

    def write_mesh(self, folder: Path) -> list[str]:
        from PartVesselGen.Logic.formats.volume_meshes import write_volume_mesh

        for each in self._capped:
            try:
                mesh = volume_mesh(each.surface, self.options.edge_radii, self.options.layers)
            except InputError as error:
                raise InputError(f"{each.stem}: {error}") from None
            write_volume_mesh(mesh, each.surface, each.origin, folder / each.stem)
        return self._surface_warnings("mesh")

    def write_phantom(self, folder: Path) -> list[str]:
        case = with_occlusions_cut(with_aortic_root(self.case))
        folder.mkdir()
        for stem, tree in _by_stem(case).items():
            origin = origin_of_solid(case.origin, _joined_pieces(case, tree))
            write_stl(phantom(case, tree, self.options.wall_mm), origin, folder / f"{stem}.stl")
        return _scan_warnings(self.case, "phantom") + _left_out(case, "phantom")

    def write_svzerod(self, folder: Path) -> list[str]:
        flow = self._flow
        if self.options.pulsatile and not flow.findings.anatomy.perfusion:
            raise InputError("`pulsatile` is for hearts. Leave it out, or give `anatomy=coronary`.")
        heart_rate = self.options.heart_rate if self.options.pulsatile else None
        folder.mkdir()
        for stem, tree in _by_stem(flow.findings.case).items():
            write_svzerod(flow, _joined_pieces(flow.findings.case, tree), folder / f"{stem}.json", heart_rate)
        return _left_out(flow.findings.case, "svzerod") + _solver_warnings(self.case, flow, "svzerod")

    def write_openfoam(self, folder: Path) -> list[str]:
        from PartVesselGen.Logic.flow.openfoam import write_node_pressures, write_openfoam

        flow = self._flow
        observed = replace(self, case=flow.findings.case) if self.case.has_grown_points else self
        for each in observed._capped:
            vessels = [vessel for vessel in flow.vessels.values() if vessel.path.tree in each.solved_pieces]
            throats_mm = [vessel.lumen_mm[lesion.throat] for vessel in vessels for lesion in vessel.lesions]
            throat_mm = min(filter(None, throats_mm), default=None)
            cells, layers = self.options.cells_across, self.options.layers
            write_openfoam(each.surface, each.pieces, each.origin, throat_mm, cells, layers, folder / each.stem)
            write_node_pressures(flow, each.solved_pieces, folder / each.stem / "nodes.csv")
        warnings = observed._surface_warnings("openfoam")
        for tree, supplies in flow.network.supplies.items():
            branches = zip(tree.branches, supplies, strict=True)
            if any(supply.closed_step is not None and not branch.bridged.any() for branch, supply in branches):
                warnings.append(
                    "The surface is open at a place that `flow` takes as closed, so their pressures will differ."
                )
        return warnings + _solver_warnings(self.case, flow, "openfoam")

    @cached_property
    def _flow(self) -> Haemodynamics:
        """Raises `InputError` if nothing says what drives it."""
        boundary = Haemodynamics(read_findings(self.unstented), self.options).boundary if self.unstented else None
        return Haemodynamics(read_findings(self.case), self.options, boundary)

    @cached_property
    def _open_case(self) -> tuple[Case, list[Stub]]:
        """The case as its surfaces have it, and the stubs that were added to it."""
        if not self._has_flow:
            return with_closed_gaps_cut(with_aortic_root(self.case)), []
        return with_assumed_branches(with_closed_gaps_cut(with_aortic_root(self._flow.findings.case)), self._flow)

    @property
    def _has_flow(self) -> bool:
        """A flow leaves grown vessels out, so its conditions would not suit a surface that has them."""
        return self.options.suffice_for(self.case) and not self.case.has_grown_points

    @cached_property
    def _capped(self) -> list[_CappedTree]:
        case, _ = self._open_case
        return [self._capped_tree(stem, tree) for stem, tree in _by_stem(case).items() if tree not in self._stumps]

    @cached_property
    def _stumps(self) -> list[Tree]:
        """The trees that are occluded before any outlet, so that no blood enters them, unless all of them are."""
        case, _ = self._open_case
        trees = [tree for tree in _by_stem(case).values() if _joined_pieces(case, tree) == [tree]]
        stumps = [tree for tree in trees if all(tree.branches[tip].rows[-1, MARK] == DOME for tip in tree.tips)]
        return stumps if len(stumps) < len(_by_stem(case)) else []

    def _capped_tree(self, stem: str, tree: Tree) -> _CappedTree:
        case, stubs = self._open_case
        surface = flow_surface(case, tree, self.options.extension_diameters, self.options.edge_radii)
        solved_pieces = []
        if self._has_flow:
            solved = self._flow.findings.case
            solved_pieces = (
                list(solved.trees) if solved.patient.aortic_root else _joined_pieces(solved, solved[tree.name])
            )
            surface = with_conditions(surface, self._flow, solved_pieces, stubs)
        pieces = _joined_pieces(case, tree)
        return _CappedTree(stem, surface, pieces, origin_of_solid(case.origin, pieces), solved_pieces)

    def _surface_warnings(self, suffix: str) -> list[str]:
        warnings = [warning for each in self._capped for warning in each.surface.warnings]
        warnings += [
            f"{tree.name} is occluded before any outlet, and is left out of {suffix}." for tree in self._stumps
        ]
        case, stubs = self._open_case
        if stubs:
            warnings.append(
                f"Side branches that the flow assumes, and that {suffix} has as short outlets: {len(stubs)}. "
                "The option visible_outlets leaves them out."
            )
        return _scan_warnings(self.case, suffix) + warnings + _left_out(case, suffix)


def _scan_warnings(case: Case, suffix: str) -> list[str]:
    """Say where a surface ends at an occlusion, and where the scan leaves its wall uncertain."""
    if case.scan_sections is None:
        return []
    warnings = []
    for lesion in read_findings(case).lesions:
        place = f"{lesion.vessel.title} at {lesion.at_mm:.0f} mm"
        if lesion.band is Band.OCCLUDED:
            warnings.append(f"{place} is occluded, so the surface of {suffix} ends blindly there.")
        elif any(reason in SCAN_REASONS.values() for reason in lesion.reason):
            warnings.append(f"The wall of {suffix} is uncertain in {place}, as {reasons_text(lesion.reason)}.")
    return warnings


def _left_out(case: Case, suffix: str) -> list[str]:
    """Return a warning with the number of loose arteries that the format `suffix` omits, or an empty list."""
    unfed = [piece for pieces, _ in connected_groups(case) if pieces[0] not in case.trees for piece in pieces]
    count = sum(piece.kind is not Kind.CARDIAC_VEIN for piece in unfed)
    return [f"Loose pieces left out of {suffix}, as they have no inlet: {count}."] if count else []


def _solver_warnings(case: Case, flow: Haemodynamics, suffix: str) -> list[str]:
    """Return warnings about what a flow solver's input omits, and about vessels whose pressures are unreliable."""
    warnings = []
    if case.has_grown_points:
        warnings.append(f"The vessels that a model grew on are left out of {suffix}, as nobody has observed them.")
    titles = [vessel.id.title for vessel in flow.vessels.values() if flow.why_no_figure(vessel)]
    if titles:
        warnings.append(
            f"A solver's pressures mean nothing where the mask is not assessable, as in {', '.join(titles)}."
        )
    return warnings


def _joined_pieces(case: Case, tree: Tree) -> list[Tree]:
    """Return a tree, the trees and loose pieces joined to it by connections (anastomoses), and those connections."""
    return next(pieces + connections for pieces, connections in connected_groups(case) if tree in pieces)


def _by_stem(case: Case) -> dict[str, Tree]:
    """Return one tree for each group of connected trees, keyed by the file stem to export that group under.

    Groups of loose pieces alone are skipped. Stems that differ only in letter case get a number.
    """
    trees: dict[str, Tree] = {}
    for pieces, _ in connected_groups(case):
        if pieces[0] in case.trees:
            taken = {stem.casefold() for stem in trees}
            trees[free_name(file_stem(pieces[0].name or "tree"), taken)] = pieces[0]
    return trees
