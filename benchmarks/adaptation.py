"""Adapting the coronary model to 24 real masks, against training on them from scratch, judged on the other 6."""

import tempfile
from pathlib import Path

from benchmarks.common import coronary_masks, show, timed
from PartVesselGen.Logic import api

COLUMNS = ("auc", "auc_low", "auc_high", "ks", "novelty", "jsd", "cd", "gwd", "cd_nearest")


def run() -> None:
    test = coronary_masks()[4::5]
    training = [path for path in coronary_masks() if path not in test]
    unseen, known = ([api.read_case(path, anatomy="coronary") for path in paths] for paths in (test, training))
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for name, start in (("shipped, not adapted", None), ("adapted", "coronary"), ("from scratch", None)):
            model, minutes = "coronary", None
            if not name.startswith("shipped"):
                model = str(Path(folder, name))
                minutes = timed(api.train, training, model, start=start, anatomy="coronary", jobs=2)[1] / 60
            result = api.evaluate(api.generate(model, 48), unseen, train=known, model=model)
            table.append({"model": name, "minutes from masks": minutes} | {key: result.scores[key] for key in COLUMNS})
    table.append(
        {"model": "the 24 real", "minutes from masks": None} | {key: result.real_vs_real[key] for key in COLUMNS}
    )
    show("48 generated cases against 6 unseen masks", table)
