import json
from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation import paper_metrics as paper
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import FEATURES, tree_features
from PartVesselGen.Logic.evaluation.learned_classifier import learned_auc
from PartVesselGen.Logic.evaluation.scores import evaluate_cohorts
from Testing.shapes import case_of, cohort, fork, line


def renamed(cases, stem):
    return [replace(case, name=f"{stem}{number}") for number, case in enumerate(cases)]


def test_a_known_tree_has_its_features():
    described = tree_features(fork(), np.zeros(3), 1, np.random.default_rng(0))
    features = dict(zip(FEATURES, described.features, strict=True))
    wanted = {"tips": 2, "total length": 70, "depth": 2, "balance": 1, "tortuosity": 1, "path length": 45}
    wanted |= {"fork angle": 73.74, "turn angle": 36.87, "directness": np.hypot(40, 15) / 45}
    assert {name: features[name] for name in wanted} == pytest.approx(wanted, rel=1e-3)


def test_the_papers_metrics_ignore_place_and_size_and_know_two_crossed_lines():
    along = paper.NormalisedCase(case_of(line((0, 0, 0), (40, 0, 0), radius=0.01)), 1)
    across = paper.NormalisedCase(case_of(line((0, 0, 0), (0, 40, 0), radius=0.01)), 1)
    moved = paper.NormalisedCase(along.case.transformed(3 * np.eye(3), 50.0), 1)
    assert (paper.cd(along, moved), paper.gwd(along, moved)) == pytest.approx((0, 0), abs=1e-9)
    assert (paper.cd(along, across), paper.gwd(along, across)) == pytest.approx((1 / 3, 2 / 3), rel=0.01)
    assert paper.jsd([along], [along]) == pytest.approx(0, abs=1e-9)
    assert 0.9 < paper.jsd([along], [across]) <= 1
    assert paper.degree_and_spectrum_mmd([along], [across]) == pytest.approx((0, 0), abs=1e-9)
    assert min(paper.degree_and_spectrum_mmd([along], [paper.NormalisedCase(case_of(fork(3)), 1)])) > 1


def test_the_metrics_pass_a_similar_cohort_and_detect_distortion_and_copying():
    real = renamed(cohort(20, 1), "r")
    training = renamed(cohort(20, 2), "t")
    stretched = [case.transformed(np.diag([1.6, 1, 1])) for case in cohort(20, 3)]
    alike = api.evaluate(cohort(20, 3), real, train=training)
    unlike = api.evaluate(stretched, real, train=training)
    copied = api.evaluate(training, real, train=training)
    assert alike.scores["auc"] < 0.7 and alike.real_vs_real["auc"] < 0.7 and unlike.scores["auc_low"] > 0.9
    assert max(alike.scores["learned_auc"], alike.real_vs_real["learned_auc"]) < 0.7 < unlike.scores["learned_auc_low"]
    assert alike.scores["ks"] < 0.2 < unlike.scores["ks"]
    assert 0.8 < alike.scores["novelty"] < 1.25 and alike.scores["copies"] == 0
    assert (copied.scores["novelty"], copied.scores["copies"]) == pytest.approx((0, 1), abs=1e-9)


def test_the_learned_classifier_sees_how_trees_share_space_which_their_own_statistics_do_not_show():
    def pairs(stem, seed, together):
        random = np.random.default_rng(seed)
        cases = []
        for number in range(16):
            first, second = random.uniform(-30, 30, 2)
            heights = (first, first + 3) if together else (first, second)
            trees = (line((-40, 0, 0), (30, height, 0)) for height in heights)
            cases.append(realism.CaseFeatures.of(case_of(*trees, name=f"{stem}{number}"), 1, random))
        return cases

    generated = pairs("made", 0, together=True)
    real = pairs("real", 1, together=False)
    from_geometry, _, _ = learned_auc(generated, real, np.random.default_rng(0))
    from_statistics, _, _ = realism.auc(generated, real, np.random.default_rng(0))
    assert from_geometry > 0.8
    assert from_geometry > from_statistics


def test_every_distance_is_zero_for_the_real_cases_and_exceeds_its_baseline_for_a_different_shape():
    real = renamed(cohort(6, 1), "r")
    training = renamed(cohort(6, 2), "t")
    tubes = []
    for case in real:
        trunks = tuple(replace(tree, branches=tree.branches[:1]) for tree in case.trees)
        tubes.append(replace(case, trees=trunks))
    same = evaluate_cohorts(real, real, training, list(zip(real, real, strict=True)))
    different = evaluate_cohorts(tubes, real, training, list(zip(real, tubes, strict=True)))
    for key in ("jsd", "deg", "spec", "cd", "gwd", "cd_nearest", "gwd_nearest"):
        assert same.scores[key] == pytest.approx(0, abs=1e-9), key
        assert 1e-6 < different.real_vs_real[key] < different.scores[key], key


def test_the_command_writes_one_page_and_every_metric_has_its_real_baseline(cli, tmp_path):
    api.generate("cerebral", 3, 1, tmp_path / "made", "vtp,swc", trees="left-pca")
    api.export(renamed(api.generate("cerebral", 4, 2, trees="left-pca"), "<b>"), tmp_path / "real")
    status, out, _ = cli(
        "evaluate", tmp_path / "made", tmp_path / "real", "--model", "cerebral", "--out", tmp_path, "--json"
    )
    result = json.loads(out)
    page = (tmp_path / "evaluation.html").read_text()
    assert status == 0 and (result["counts"]["generated"], result["counts"]["same_size"]) == (3, 2)
    assert {"jsd", "cd", "deg", "spec", "gwd", "auc", "ks", "touching"} <= result.keys() & result["real_vs_real"].keys()
    assert result["cd"] < result["cd_nearest"] and result["touching"] == 0
    assert page.count('src="data:image/png') == page.count("src=") == 4 and "<b>" not in page


def test_cohorts_of_different_anatomy_are_refused():
    with pytest.raises(api.InputError, match="mix anatomies"):
        api.evaluate(cohort(2), [case_of(fork(), name=name) for name in "ab"])
