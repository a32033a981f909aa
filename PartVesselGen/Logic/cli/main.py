"""Runs one command and turns its outcome into text and an exit status."""

import json
import logging
import math
import signal
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm.contrib.logging import logging_redirect_tqdm

from PartVesselGen.Logic import api
from PartVesselGen.Logic.cli.parser import build_parser
from PartVesselGen.Logic.cli.reporting import Bars, JsonLines
from PartVesselGen.Logic.scoring.scores import table_rows

DONE, SOME_FAILED, REFUSED, STOPPED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    command, as_json = arguments.pop("command"), arguments.pop("json", False)
    progress = JsonLines() if arguments.pop("progress", "bar") == "json" else Bars()
    log = logging.getLogger("PartVesselGen")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(progress), logging_redirect_tqdm([log]):
            result = getattr(api, command.replace("-", "_"))(**arguments, progress=progress)
    except api.InputError as error:
        print(" ".join(str(error).splitlines()), file=sys.stderr)
        if as_json:
            print(json.dumps({"error": str(error)}))
        return REFUSED
    except KeyboardInterrupt:
        print("Stopped. Finished files are kept.", file=sys.stderr)
        return STOPPED
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.handlers = []
    data, text = _outcome(command, arguments, result)
    print(json.dumps(_plain(data), default=str) if as_json else text)
    return SOME_FAILED if data.get("failed") else DONE


def _outcome(command: str, arguments: dict[str, Any], result: Any) -> tuple[dict[str, Any], str]:
    if command == "demo":
        lines = [
            f"Open {result['picture']} to see the generated vessels.",
            f"Open {result['scene']} in 3D Slicer (File > Add Data)."
            if "scene" in result
            else "No scene was written: that needs this package's `scene` extra.",
            f"Centerlines (.vtp, .swc) and surfaces (.stl) are beside them, listed in {result['manifest']}.",
            "Those of the coronary model, whose cohort is simulated, are in the folder `coronary`.",
            f"Open {result['report']} to see a simulated segmentation compared with that model.",
        ]
        return result, "\n".join(lines)
    if command in ("generate", "simulate"):
        told = f"{len(result)} {result[0].origin}" + f", {len(result.failed)} failed" * bool(result.failed)
        return {"cases": result.rows, "failed": result.failed}, f"Cases: {told}. See {arguments['out']}."
    if command == "compare":
        report = result.report
        rated = [row for row in report["measures"] if row["percentile"] is not None]
        lines = [report["cohort"]["text"]]
        lines += [f"{r['measure']:36}{r['value']:8.3g} {r['unit']:8} percentile {r['percentile']:.0f}" for r in rated]
        data = report | {"files": result.files, "failed": report["cohort"].get("failed", {})}
        return data, "\n".join([*lines, f"Open {result.files[0]}."])
    if command == "evaluate":
        columns = result.scores, result.same_size, result.real_vs_real
        lines = [f"{'':20}{'all cases':>14}{'same size':>14}{'real vs real':>14}"]
        lines += [f"{key:20}" + "".join(f"{column[key]:14.3g}" for column in columns) for key in result.scores]
        rest = {key: value for key, value in vars(result).items() if key not in ("scores", "cases", "nodes")}
        return result.scores | rest, "\n".join([*lines, *(f"Open {file}." for file in result.files)])
    if command == "score":
        return result.as_json(), _score_text(result)
    data = {key: value for key, value in vars(result).items() if key != "nodes"}
    if command == "synthesize":
        out, failed = Path(arguments["out"]), f", {len(result.failed)} failed" * bool(result.failed)
        lines = [f"Simulated scans with labels: {len(result.cases)}{failed}. See {out}."]
        lines += [f"To train on them: train-segmenter {out / 'imagesTr'} {out / 'labelsTr'} --out FOLDER"]
        return data, "\n".join(lines)
    if command == "train-segmenter":
        lines = [f"Fold {row['fold']}, held out {row['case']}: Dice {row['dice']:.3f}" for row in result.cases]
        return data, "\n".join([*lines, f"The model is in {arguments['out']}."])
    skipped = sum(row.get("status") == "skipped" for row in result.cases)
    counts = {"done": len(result.cases) - skipped, "skipped as finished": skipped, "failed": len(result.failed)}
    told = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    where = result.files[:1] if command in ("extract", "export") else result.files
    where = [arguments["out"]] if command == "segment" else where
    return data, f"Cases: {told}. See {', '.join(map(str, where))}."


def _score_text(result: api.Scored) -> str:
    lines = [f"Means of {len(result.cases)} cases:"] * (len(result.cases) > 1)
    for key, value in table_rows([result.scores])[0].items():
        without = f"  without {', '.join(result.undefined[key])}" if key in result.undefined else ""
        lines.append(f"{key:40}{'-' if math.isnan(value) else format(value, '.5g'):>11}{without}")
    lines += [f"Not scored: {', '.join(result.failed)}."] * bool(result.failed)
    return "\n".join([*lines, *(f"See {file}." for file in result.files)])


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
