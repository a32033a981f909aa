import json
from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation import paper_metrics as paper
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import FEATURES, describe
from Testing.shapes import case_of, cohort, fork, line


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(realism, "FOREST", 30)
    monkeypatch.setattr(realism, "RESAMPLES", 100)


def renamed(cases, stem):
    return [replace(case, name=f"{stem}{number}") for number, case in enumerate(cases)]


def test_a_known_tree_has_its_description():
    described = describe(fork(), np.zeros(3), 1, np.random.default_rng(0))
    features = dict(zip(FEATURES, described.features, strict=True))
    wanted = {"tips": 2, "total length": 70, "depth": 2, "balance": 1, "tortuosity": 1, "path length": 45}
    wanted |= {"fork angle": 73.74, "turn angle": 36.87, "directness": np.hypot(40, 15) / 45}
    assert {name: features[name] for name in wanted} == pytest.approx(wanted, rel=1e-3)


def test_the_papers_metrics_ignore_place_and_size_and_know_two_crossed_lines():
    along, across = (paper.Shape(case_of(line((0, 0, 0), end, radius=0.01)), 1) for end in ((40, 0, 0), (0, 40, 0)))
    moved = paper.Shape(along.case.transformed(3 * np.eye(3), 50.0), 1)
    assert (paper.cd(along, moved), paper.gwd(along, moved)) == pytest.approx((0, 0), abs=1e-9)
    assert (paper.cd(along, across), paper.gwd(along, across)) == pytest.approx((1 / 3, 2 / 3), rel=0.01)
    assert paper.jsd([along], [along]) == 0 and 0.9 < paper.jsd([along], [across]) <= 1
    assert paper.degree_and_spectrum_mmd([along], [across]) == (0, 0)
    assert min(paper.degree_and_spectrum_mmd([along], [paper.Shape(case_of(fork(3)), 1)])) > 1


def test_the_judge_passes_its_like_and_catches_distortion_and_copying():
    real, training = renamed(cohort(20, 1), "r"), renamed(cohort(20, 2), "t")
    stretched = [case.transformed(np.diag([1.6, 1, 1])) for case in cohort(20, 3)]
    alike, unlike, copied = (api.evaluate(made, real, train=training) for made in (cohort(20, 3), stretched, training))
    assert alike.scores["auc"] < 0.7 and alike.real_vs_real["auc"] < 0.7 and unlike.scores["auc_low"] > 0.9
    assert alike.scores["ks"] < 0.2 < unlike.scores["ks"]
    assert 0.8 < alike.scores["novelty"] < 1.25 and alike.scores["copies"] == 0
    assert (copied.scores["novelty"], copied.scores["copies"]) == (0, 1)


def test_the_command_writes_one_page_and_every_metric_has_its_real_baseline(cli, tmp_path):
    api.generate("cerebral", 3, 1, tmp_path / "made", "vtp,swc", trees="left-pca")
    api.export(renamed(api.generate("cerebral", 4, 2, trees="left-pca"), "<b>"), tmp_path / "real")
    status, out, _ = cli(
        "evaluate", tmp_path / "made", tmp_path / "real", "--model", "cerebral", "--out", tmp_path, "--json"
    )
    result, page = json.loads(out), (tmp_path / "evaluation.html").read_text()
    assert status == 0 and (result["counts"]["generated"], result["counts"]["same_size"]) == (3, 2)
    for key in ("jsd", "cd", "deg", "spec", "gwd", "auc", "ks", "touching"):
        assert result[key] >= 0 and result["real_vs_real"][key] >= 0
    assert result["cd"] < result["cd_nearest"] and result["touching"] == 0
    assert page.count('src="data:image/png') == page.count("src=") == 4 and "<b>" not in page


def test_cohorts_of_different_anatomy_are_refused():
    with pytest.raises(api.InputError, match="mix anatomies"):
        api.evaluate(cohort(2), [case_of(fork(), name=name) for name in "ab"])
