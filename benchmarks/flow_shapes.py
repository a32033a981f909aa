"""Networks whose flow is known on paper. Each gives a case, its options, and every branch's flow and end pressure."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import curves, make_rows
from PartVesselGen.Logic.vessels.connections import connection_of, with_connections_attached

Known = tuple[str, api.Case, dict[str, Any], list[tuple[float, float]]]


def poiseuille(length_mm: float, radius_mm: float) -> float:
    """8 mu L / (pi r^4), in mmHg for each mL/s."""
    return 8 * 0.0035 * (length_mm / 1e3) / (np.pi * (radius_mm / 1e3) ** 4) / 1e6 / 133.322


def _tube(*corners: tuple[float, float, float], radius: Any, parent: int = -1) -> api.Branch:
    points = curves.resample_by_step(np.array(corners, float), 0.125)
    return api.Branch(
        make_rows(points, np.interp(np.arange(len(points)), [0, len(points) - 1], np.broadcast_to(radius, 2))), parent
    )


def _case(*trees: list[api.Branch], links: tuple[api.Branch, ...] = ()) -> api.Case:
    named = tuple(api.Tree(tuple(tree), name=f"tree-{number}") for number, tree in enumerate(trees, 1))
    return with_connections_attached(
        api.Case("known", named, connections=tuple(connection_of(link.rows) for link in links))
    )


def known_networks() -> Iterator[Known]:
    tube, r = _case([_tube((0, 0, 0), (100, 0, 0), radius=1.5)]), poiseuille(100, 1.5)
    yield "a tube between two pressures", tube, {"inlet_mmhg": 14, "outlet_mmhg": 4}, [(10 / r, 4)]
    yield "a tube with an inflow and a bed", tube, {"inlet_mmhg": 90, "inflow_ml_s": 2}, [(2, 90 - 2 * r)]
    cone, r = _case([_tube((0, 0, 0), (80, 0, 0), radius=(2, 1))]), poiseuille(80, 1) * (4 + 2 + 1) / (3 * 8)
    yield "a cone", cone, {"inlet_mmhg": 5}, [(5 / r, 0)]

    trunk, r0 = _tube((0, 0, 0), (30, 0, 0), radius=2), poiseuille(30, 2)
    children = [
        _tube((30, 0, 0), (70, 30, 0), radius=1.5, parent=0),
        _tube((30, 0, 0), (54, -18, 0), radius=1, parent=0),
    ]
    r1, r2 = poiseuille(50, 1.5), poiseuille(30, 1)
    both = r1 * r2 / (r1 + r2)
    yield (
        "a fork",
        _case([trunk, *children]),
        {"inflow_ml_s": 3},
        [(3, 3 * both), (3 * both / r1, 0), (3 * both / r2, 0)],
    )

    limb, last = (
        _tube((30, 0, 0), (50, 15, 0), (70, 0, 0), radius=2, parent=0),
        _tube((70, 0, 0), (100, 0, 0), radius=2, parent=1),
    )
    ring, r1, r2 = (
        _case([trunk, limb, last], links=(_tube((30, 0, 0), (50, -15, 0), (70, 0, 0), radius=1.5),)),
        poiseuille(50, 2),
        poiseuille(50, 1.5),
    )
    flow = 4 / (2 * r0 + (both := r1 * r2 / (r1 + r2)))
    limbs = (flow * both / r1, flow * r0), (flow * both / r2, flow * r0)
    yield "a ring", ring, {"inlet_mmhg": 4}, [(flow, 4 - flow * r0), limbs[0], (flow, 0), limbs[1]]

    pair = [
        [_tube((0, y, 0), (30, y, 0), radius=2), _tube((30, y, 0), (60, y, 0), radius=2, parent=0)] for y in (0, 20)
    ]
    linked, across = (
        _case(*pair, links=(_tube((30, 0, 0), (30, 20, 0), radius=1.5),)),
        2 * r0 / (2 * r0 + poiseuille(20, 1.5)),
    )
    rows = [
        (3, r0 * (3 - across)),
        (3 - across, 0),
        (1, r0 * (1 + across)),
        (1 + across, 0),
        (across, r0 * (1 + across)),
    ]
    yield "two inlets and a communicating artery", linked, {"inflow_ml_s": (3, 1)}, rows


def worst_error(known: Known) -> float:
    """The largest relative error of a flow or a pressure."""
    _, case, options, expected = known
    found = np.array([(row["flow_ml_s"], row["end_mmhg"]) for row in api.flow(case, **options).branches])
    return float(np.max(np.abs(found - expected) / np.maximum(np.abs(expected), 1e-6)))
