"""Fuzzes a reader with atheris: `python -m tools.fuzz READER [libFuzzer options]`. Any error but a refusal is a find.

Half of the mutations replace one number or one JSON value, since most changes to bytes end in the parser.
"""

import json
import random
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import atheris
import numpy as np

with atheris.instrument_imports(include=["PartVesselGen"]):
    from PartVesselGen.Logic import api
    from PartVesselGen.Logic.comparison.percentiles import patient_percentiles
    from PartVesselGen.Logic.editing.lesion_sampling import with_lesions
    from PartVesselGen.Logic.formats import polydata, vtp
    from PartVesselGen.Logic.generator.model import check_compatible, load_model, read_tensors
    from PartVesselGen.Logic.generator.sampling import sample_cases
    from PartVesselGen.Logic.generator.shipped import locate_model
    from PartVesselGen.Logic.pipeline.options import LesionOptions

NUMBERS = ["0", "-1", "1", "2", "3", "0.5", "1e-12", "1e-300", "1e5", "1e11", "1e308", "nan", "inf", "9" * 30]
VALUES: list[Any] = [None, True, "", "x", [], {}, [[]], [0], -1, 0, 1, 7, 0.5, 1e-300, 1e300, 10**30, float("nan")]
SWC = "# PartVesselGen loose roots: 5\n1 3 0 0 0 2 -1\n2 3 9 0 0 2 1\n3 3 9 5 0 1 2\n4 3 9 0 7 1 2\n5 0 0 9 9 1 -1\n6 0 3 9 9 1 5\n"  # noqa: E501

FOLDER = Path((_folder := tempfile.TemporaryDirectory()).name)
HEART = api.add_lesion(api.read_case(api.SAMPLE, anatomy="coronary", method="voxel"), "stenosis", vessel="LAD")
Reader = tuple[str, Callable[[bytes], object]]
"""A valid input, and what reads it and then uses the result."""


def file_reader(name: str) -> Callable[[bytes], None]:
    def read(data: bytes) -> None:
        (FOLDER / name).write_bytes(data)
        _use(api.read_case(FOLDER / name))

    return read


def _use(case: api.Case) -> None:
    api.measure(case)
    repr(case)
    vtp.case_to_polydata(case, np.ones(3))


def gxl() -> Reader:
    node = '<node id="{}"><attr name=" position"><tup><float>{}</float><float>{}</float><float>0</float></tup></attr></node>'  # noqa: E501
    edge = '<edge from="{}" to="{}"><attr name=" radius"><float>0.1</float></attr></edge>'
    nodes = "".join(node.format(*each) for each in ((1, 0, 0), (2, 50, 0), (3, 90, 30), (4, 90, -30)))
    edges = "".join(edge.format(*each) for each in ((1, 2), (2, 3), (2, 4)))
    return f"<gxl><graph>{nodes}{edges}</graph></gxl>", file_reader("a.gxl")


def markups() -> Reader:
    def curve(*points: list[int]) -> dict[str, Any]:
        controls = [{"position": point, "positionStatus": "defined"} for point in points]
        radii = {"name": "Radius", "units": "mm", "controlPointValues": [1] * len(points)}
        return {"type": "Curve", "coordinateUnits": "mm", "controlPoints": controls, "measurements": [radii]}

    curves = [curve([0, 0, 0], [9, 1, 0], [20, 0, 0]), curve([9, 1, 0], [9, 9, 0])]
    return json.dumps({"markups": curves}), file_reader("a.mrk.json")


def record() -> Reader:
    data = vtp.case_to_polydata(HEART, np.ones(3))

    def read(text: bytes) -> None:
        data.GetFieldData().GetAbstractArray("PartVesselGenCase").SetValue(0, text.decode(errors="ignore"))
        _use(vtp.case_from_polydata(data, np.ones(3)))

    return polydata.get_text(data, "PartVesselGenCase"), read


def model() -> Reader:
    from safetensors.torch import save_file

    tensors, header = read_tensors(locate_model("coronary"))

    def read(text: bytes) -> None:
        save_file(tensors, FOLDER / "model", {"PartVesselGen": text.decode(errors="ignore")})
        loaded = load_model(FOLDER / "model")
        next(sample_cases(loaded, 1, 0, device="cpu"))
        check_compatible(loaded, HEART)
        if "reference" in loaded.card:
            patient_percentiles(HEART, loaded.card["reference"], loaded.is_simulated)

    return json.dumps(header), read


def lesion() -> Reader:
    def read(text: bytes) -> None:
        kind, _, spec = text.decode(errors="replace").partition(" ")
        options: dict[str, Any] = {"aneurysm" if kind == "a" else "stenosis": spec}
        _use(with_lesions(HEART, LesionOptions(**options).lesions, 0))

    return "s vessel=LAD/RCA,severity=40:70,length=8:15,at=10:40,eccentricity=0.5,angle=30,share=1", read


def swc() -> Reader:
    return SWC, file_reader("a.swc")


def mutated(data: bytes, most: int, seed: int) -> bytes:
    chance = random.Random(seed)
    if chance.random() < 0.3:
        with suppress(ValueError, RecursionError):
            return json.dumps(_with_one_value_changed(json.loads(data), chance)).encode()[:most]
    if chance.random() < 0.4 and (numbers := list(re.finditer(rb"-?\d[\d.e]*", data))):
        start, stop = chance.choice(numbers).span()
        return (data[:start] + chance.choice(NUMBERS).encode() + data[stop:])[:most]
    return bytes(atheris.Mutate(data, most))


def _with_one_value_changed(value: Any, chance: random.Random) -> Any:
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = _with_one_value_changed(value[key], chance)
    return value


def main() -> None:
    valid, read = {each.__name__: each for each in (swc, gxl, markups, record, model, lesion)}[sys.argv[1]]()
    read(valid.encode())
    (corpus := FOLDER / "corpus").mkdir()
    (corpus / "valid").write_text(valid)

    def trial(data: bytes) -> None:
        with suppress(api.InputError):
            read(data)

    arguments = [sys.argv[0], str(corpus), f"-max_len={2 * len(valid) + 200}", "-timeout=10", "-rss_limit_mb=3000"]
    atheris.Setup([*arguments, *sys.argv[2:]], trial, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
