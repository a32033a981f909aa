"""Checks a latent, which a user may have edited or put together, before it is decoded or blended."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.model import TrainedModel
from PartVesselGen.Logic.generator.recipe import ArrayFormat
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Origin

MAX_MAGNITUDE = 1e9
"""Keeps the arithmetic finite. It is no limit on anatomy: a patient unlike the cohort may have scores in thousands."""


def checked_latent(model: TrainedModel, latent: Any) -> Latent:
    """Return the latent with its fields in their declared types. Raise `InputError` if one of them is malformed."""
    if not isinstance(latent, Latent) or not isinstance(latent.model, str) or latent.model != model.fingerprint:
        raise InputError("the latent is not from this model. Get one from its `encode`.")
    slots = _checked_array("slots", latent.slots, None, ArrayFormat(None, int))
    slot_count = len(model.layouts.slots)
    if not len(slots) or slots.min() < 0 or slots.max() >= slot_count:
        raise InputError(f"the latent's slots must be a number from 0 to {slot_count - 1} for each tree.")
    if not isinstance(latent.refinement, Real) or not 0 <= float(latent.refinement) <= 1:
        raise InputError("the latent's refinement must be a number from 0 to 1.")
    if not isinstance(latent.origin, str) or latent.origin not in list(Origin):
        raise InputError("the latent's origin must be an `Origin`.")
    return replace(
        latent,
        trees=_checked_array("trees", latent.trees, len(slots), ArrayFormat(model.tree_latent_size)),
        nodes=_checked_nodes(model, latent.nodes, len(slots)),
        slots=slots.tolist(),
        centre_mm=_checked_array("centre_mm", latent.centre_mm, 3, ArrayFormat(None)),
        name=str(latent.name),
        origin=Origin(latent.origin),
        refinement=float(latent.refinement),
    )


def _checked_nodes(model: TrainedModel, given: Any, tree_count: int) -> dict[str, Floats]:
    formats = model.networks.node_formats()
    if not isinstance(given, Mapping) or given.keys() != formats.keys():
        raise InputError(f"the latent's nodes must be a dict of exactly these arrays: {', '.join(formats)}.")
    nodes = {}
    node_count = None  # The first array sets it.
    for name, array_format in formats.items():
        nodes[name] = _checked_array(f"nodes[{name!r}]", given[name], node_count, array_format)
        node_count = len(nodes[name])
    model.networks.check_topology(nodes, tree_count)
    return nodes


def _checked_array(name: str, given: Any, rows: int | None, array_format: ArrayFormat) -> Floats:
    """Return the values as an array of this format. If `rows` is None, it may have any number of them."""
    count = "" if rows is None else f"{rows} "
    numbers = "finite numbers" if array_format.dtype is float else "whole numbers"
    if array_format.may_be_nan:
        numbers += " or NaN"
    row_shape = () if array_format.columns is None else (array_format.columns,)
    wanted = f"{count}rows of {array_format.columns} {numbers}" if row_shape else f"a list of {count}{numbers}"
    error = InputError(f"the latent's {name} must be {wanted}, within {MAX_MAGNITUDE:g} of 0.")
    try:
        values = np.asarray(given).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise error from None
    if values.ndim == 0 or values.shape[1:] != row_shape or rows not in (None, len(values)):
        raise error
    known = values[~np.isnan(values)] if array_format.may_be_nan else values
    if not (np.abs(known) < MAX_MAGNITUDE).all():
        raise error
    if array_format.dtype is not float and (values % 1).any():
        raise error
    return values.astype(array_format.dtype)
