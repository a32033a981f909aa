"""Virtual patients, stents as devices, and one set of boundary conditions for every solver."""

import json
import re
from dataclasses import replace

import meshio
import numpy as np
import pandas as pd
import pytest
import svzerod
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.depth import within_reach
from PartVesselGen.Logic.coronary.simulator import DOMINANCES, simulate_case
from PartVesselGen.Logic.editing.diffuse_disease import with_diffuse_narrowing
from PartVesselGen.Logic.formats.cfd import DYN_CM2_PER_MMHG
from PartVesselGen.Logic.formats.polydata import get_array, to_mesh
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Kind, Tree
from PartVesselGen.Logic.vessels.volume_mesh import tetrahedron_volumes
from Testing.shapes import case_of, line


def row_of(rows, vessel):
    return next(row for row in rows if row["vessel"] == vessel)


@pytest.fixture(scope="module")
def heart():
    return api.add_lesion(simulate_case(1, 0, "right"), "stenosis", "vessel=RCA,severity=70,length=14,at=36")


@pytest.fixture(scope="module")
def fork():
    """A short right coronary artery with one side branch and a stenosis, which is quick to mesh."""
    branches = (
        line([0, 0, 0], [26, 0, 0], radius=1.7, name="RCA"),
        line([26, 0, 0], [44, 6, 0], radius=1.4, parent=0, name="RCA"),
        line([26, 0, 0], [38, -10, 0], radius=1.0, parent=0),
    )
    case = api.Case("fork", (Tree(branches, Kind.RIGHT_CORONARY, "right-coronary"),), origin=api.Origin.SIMULATED)
    return api.add_lesion(case, "stenosis", "vessel=RCA,severity=55,length=9,at=10")


@pytest.mark.parametrize("dominance", DOMINANCES)
def test_a_healthy_heart_of_any_dominance_has_its_small_branches_and_no_ischaemia(dominance):
    for number in range(3):
        ffrs = {row["vessel"]: row["ffr"] for row in api.flow(simulate_case(8, number, dominance)).vessels}
        assert {"S1", "S2", "SAN", "AVN"} <= ffrs.keys()
        assert min(filter(None, ffrs.values())) > 0.8


def test_the_artery_that_reaches_the_crux_is_the_wider_for_it():
    def ratio(dominance):
        rows = api.simulate(12, dominance=dominance).rows
        return np.mean([row["lcx_proximal_diameter_mm"] / row["rca_proximal_diameter_mm"] for row in rows])

    assert ratio("right") < 0.95 and ratio("left") > 1.4


def test_generated_hearts_have_named_septal_and_nodal_branches():
    names = [{branch.name for tree in case.trees for branch in tree.branches} for case in api.generate("coronary", 8)]
    assert all("S2" in each for each in names) and {"conus", "SAN", "AVN"} <= set().union(*names)


def test_a_long_thin_artery_is_not_given_the_flow_of_its_wide_start():
    rows = line([0, 0, 0], [160, 0, 0], radius=1.0).rows.copy()
    rows[:, 3] = np.linspace(2.0, 0.7, len(rows))
    tree = Tree((api.Branch(rows, -1, "RCA"),), Kind.RIGHT_CORONARY, "right-coronary")
    (branch,) = api.flow(api.Case("taper", (tree,), origin=api.Origin.SIMULATED)).branches
    assert 0.82 < branch["end_mmhg"] / 93 < 0.88


def test_stiffer_beds_draw_less_and_hide_a_lesion(heart, tmp_path):
    usual, stiff = (row_of(api.flow(heart, microvascular_resistance=each).vessels, "RCA") for each in (1, 2))
    assert stiff["flow_ml_s"] < 0.8 * usual["flow_ml_s"] and stiff["ffr"] > usual["ffr"] + 0.05
    api.simulate(1, out=tmp_path, microvascular_resistance=2)
    own = api.flow(tmp_path / "0000.vtp").vessels[1]["ffr"]
    assert own == pytest.approx(api.flow(api.simulate(1), microvascular_resistance=2).vessels[1]["ffr"], abs=1e-4)
    with pytest.raises(InputError, match="inflow is not given"):
        api.flow(heart, microvascular_resistance=2, inflow_ml_s=9)


def test_diffuse_narrowing_has_no_lesion_but_costs_pressure():
    healthy = simulate_case(1, 0, "right")
    before, after = api.flow(healthy), api.flow(with_diffuse_narrowing(healthy, 40))
    losses = [1 - row_of(each.vessels, "RCA")["ffr"] for each in (before, after)]
    assert not after.lesions and losses[1] > 2.5 * losses[0]


def test_a_population_is_the_same_for_a_seed_and_keeps_its_physiology_in_its_files(tmp_path):
    cohort = api.simulate(10, 4, tmp_path, disease="population")
    assert [case.lesions for case in api.simulate(3, 4, disease="population")] == [case.lesions for case in cohort[:3]]
    assert all(case.lesions for case in cohort) and len({each.type for case in cohort for each in case.lesions}) > 2
    assert np.ptp(pd.read_csv(tmp_path / "manifest.csv")["microvascular_resistance"]) > 0.5
    assert api.read_case(tmp_path / "0003.vtp").patient == cohort[3].patient
    with pytest.raises(InputError, match="is for hearts"):
        api.generate("cerebral", disease="population")


def test_a_table_gives_each_lesion_its_shape(tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text(
        "patient;lesion_1_vessel;lesion_1_type;lesion_1_severity_percent;lesion_1_length_mm;"
        "lad_lesion_at_mm;lad_stenosis_percent;microvascular_resistance\n"
        "A;RCA;diffuse;55%;32,5;;;1,5\nB;;;;;25;60:70;\n"
    )
    first, second = api.generate("coronary", where=table)
    (lesion,) = first.lesions
    assert (lesion.vessel, lesion.type, lesion.severity_percent, lesion.length_mm) == ("RCA", "diffuse", 55, 32.5)
    assert first.patient.microvascular_resistance == 1.5 and second.patient.microvascular_resistance is None
    (lesion,) = second.lesions
    assert lesion.at_mm == pytest.approx(25, abs=0.1) and 59 < lesion.severity_percent < 71


def test_a_stent_has_its_diameter_length_and_expansion(heart):
    def stented(spec):
        (case,) = api.extract(heart, stents=spec)
        return row_of(api.measure(case).vessels, "RCA"), api.flow(heart, stents=spec)

    full, flow = stented("RCA,diameter=2.5,length=22")
    assert flow.stents[0]["to_mm"] - flow.stents[0]["from_mm"] == pytest.approx(22)
    assert full["stenosis_diameter_mm"] == pytest.approx(2.5, abs=0.08)
    waisted, worse = stented("RCA,diameter=2.5,length=22,expansion=49")
    assert waisted["stenosis_diameter_mm"] == pytest.approx(0.7 * 2.5, abs=0.08)
    _, short = stented("RCA,diameter=2.5,length=4")
    ffrs = [row_of(each.vessels, "RCA")["stented_ffr"] for each in (flow, worse, short)]
    assert ffrs[0] > max(ffrs[1:]) + 0.02 and min(ffrs) > row_of(flow.vessels, "RCA")["ffr"]


def test_two_devices_meet_the_same_expansion(heart):
    stents = [api.flow(heart, stents=f"all,length={mm},expansion=60:90").stents[0] for mm in (12, 24)]
    assert 60 < stents[0]["expansion_percent"] == stents[1]["expansion_percent"] < 90


@pytest.mark.parametrize("spec", ["all,diameter=0.2", "all,expansion=0.8", "all,length=0", "diameter=3", "all,size=3"])
def test_a_bad_device_is_refused(heart, spec):
    with pytest.raises(InputError, match="stents"):
        api.flow(heart, stents=spec)


@pytest.mark.parametrize("stents", [(), "RCA,diameter=4"])
def test_every_export_has_the_conditions_of_flow(fork, stents, tmp_path):
    api.export(fork, tmp_path, "cfd,svzerod,openfoam", stents=stents, edge_radii=0.6)
    prefix = "stented_" if stents else ""
    tips_ml_s = sorted(row[f"{prefix}flow_ml_s"] for row in api.flow(fork, stents=stents).branches[1:])
    faces = pd.read_csv(tmp_path / "fork" / "right-coronary" / "faces.csv")
    outlets = faces[faces["type"] == "outlet"]
    assert sorted(outlets["flow_ml_s"]) == pytest.approx(tips_ml_s, rel=1e-4)
    assert outlets["flow_share"].tolist() == pytest.approx((outlets["flow_ml_s"] / sum(tips_ml_s)).tolist(), rel=1e-4)

    model = json.loads((tmp_path / "fork.svzerod" / "right-coronary.json").read_text())
    beds = [each["bc_values"]["R"] for each in model["boundary_conditions"] if each["bc_type"] == "RESISTANCE"]
    assert sorted(beds) == pytest.approx(sorted(outlets["resistance_dyn_s_cm5"]), rel=1e-4)
    velocities = (tmp_path / "fork.openfoam" / "right-coronary" / "0.orig" / "U").read_text()
    assert set(re.findall(r"wall_\d+ \{ (.*) \}", velocities)) == {"type noSlip;"}
    assert velocities.count('expression "') == len(outlets)


def test_a_pulsatile_heart_fills_in_diastole_and_keeps_its_mean_flow(tmp_path):
    healthy = simulate_case(1, 0, "right")
    api.export(healthy, tmp_path, "svzerod", pulsatile=True, heart_rate=60)
    result = svzerod.simulate(json.loads((tmp_path / "0000.svzerod" / "left-coronary.json").read_text()))
    inlet = result[result["name"].str.startswith("inlet")][:-1]
    assert inlet["flow_in"].mean() == pytest.approx(row_of(api.flow(healthy).vessels, "LM")["flow_ml_s"], rel=0.02)
    assert inlet["pressure_in"].mean() / DYN_CM2_PER_MMHG == pytest.approx(93, abs=0.5)
    assert inlet["flow_in"][25:60].mean() > 1.5 * inlet["flow_in"][:20].mean()
    with pytest.raises(InputError, match="is for hearts"):
        api.write_case(case_of(line([0, 0, 0], [30, 0, 0])), tmp_path / "tube.svzerod", pulsatile=True, inflow_ml_s=1)


@pytest.mark.parametrize("layers", [0, 3])
def test_a_volume_mesh_is_valid_and_its_faces_are_its_boundary(fork, layers, tmp_path):
    api.write_case(fork, tmp_path / "fork.mesh", edge_radii=0.6, layers=layers)
    folder = tmp_path / "fork.mesh" / "right-coronary"
    grid = meshio.read(folder / "mesh-complete.mesh.vtu")
    tetrahedra = grid.cells_dict["tetra"]
    assert tetrahedron_volumes(grid.points, tetrahedra).min() > 0
    sides = np.sort(tetrahedra[:, [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]].reshape(-1, 3))
    sides, uses = np.unique(sides, axis=0, return_counts=True)
    exterior = read_polydata(folder / "mesh-complete.exterior.vtp")
    nodes = get_array(exterior.GetPointData(), "GlobalNodeID").astype(int)[to_mesh(exterior).triangles] - 1
    assert uses.max() == 2 and np.array_equal(np.unique(np.sort(nodes), axis=0), sides[uses == 1])
    owners = tetrahedra[get_array(exterior.GetCellData(), "GlobalElementID").astype(int) - 1]
    assert (nodes[:, :, None] == owners[:, None]).any(axis=2).all()

    gmsh = meshio.read(folder / "mesh.msh", "gmsh")
    names = set(pd.read_csv(folder / "faces.csv")["name"])
    assert names == {path.stem for path in (folder / "mesh-surfaces").iterdir()} == gmsh.field_data.keys() - {"lumen"}
    wall = len(to_mesh(read_polydata(folder / "walls_combined.vtp")).triangles)
    assert len(gmsh.cells_dict.get("wedge", ())) == layers * wall


def read_polydata(path):
    reader = vtkXMLPolyDataReader(file_name=str(path))
    reader.Update()
    return reader.GetOutput()


def test_an_aortic_root_joins_both_trees_in_one_surface(tmp_path):
    (whole,) = api.simulate(1, 1, aortic_root=True)
    api.export(
        replace(whole, trees=tuple(within_reach(tree, 22) for tree in whole.trees)), tmp_path, "cfd", edge_radii=0.8
    )
    faces = pd.read_csv(tmp_path / "0000" / "heart" / "faces.csv").set_index("name")
    assert faces.loc["inlet", "vessel"] == "aorta" and {"LAD", "LCx", "RCA"} <= set(faces["vessel"])
    assert faces[faces["type"] == "outlet"]["flow_ml_s"].sum() == pytest.approx(
        faces.loc["inlet", "flow_ml_s"], rel=1e-4
    )
    assert 20 < 2 * np.sqrt(faces.loc["inlet", "area_mm2"] / np.pi) < 28


def test_the_stump_of_an_occlusion_is_a_dome_that_boundary_layers_fit(fork, tmp_path):
    occluded = api.add_lesion(fork, "stenosis", "vessel=RCA,type=occlusion,length=9,at=36")
    api.write_case(occluded, tmp_path / "stump.mesh", edge_radii=0.6)
    grid = meshio.read(tmp_path / "stump.mesh" / "right-coronary" / "mesh-complete.mesh.vtu")
    volumes_mm3 = tetrahedron_volumes(grid.points, grid.cells_dict["tetra"])
    assert volumes_mm3.min() > 1e-5  # A needle's cells are a thousand times smaller.


def test_a_tree_that_is_occluded_before_any_outlet_is_left_out_of_a_solver_s_surfaces(fork, tmp_path):
    left = Tree((line([0, 30, 0], [40, 30, 0], radius=1.7, name="LAD"),), Kind.LEFT_CORONARY, "left-coronary")
    heart = api.add_lesion(replace(fork, trees=(left, *fork.trees)), "stenosis", "vessel=LAD,type=occlusion,at=20")
    (row,) = api.export(heart, tmp_path, "cfd", edge_radii=0.8).cases
    assert "left-coronary is occluded before any outlet" in row["warnings"]
    assert [path.name for path in (tmp_path / "fork").iterdir()] == ["right-coronary"]
