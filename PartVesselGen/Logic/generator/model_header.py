"""Checks a model file's JSON header, before anything is built from it."""

from typing import Any

from PartVesselGen.Logic.formats.json_values import are_all
from PartVesselGen.Logic.generator.dataset import MAX_SLOTS_PER_KIND, Layouts, Slot
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.measures.cohort_quantiles import DEPTH_UNITS, LEVELS, MIN_CASES
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Kind

MISMATCH = "its settings do not fit its weights, so it is damaged. Copy or train it again."
MAX_SLOTS = 256
_FORMAT_1 = {"refinement_width": 0}
"""The settings that files of format 1 lack."""


def checked_header(header: dict[str, Any], weights: int) -> tuple[Settings, Layouts, dict[str, Any]]:
    """Return the settings, layouts and card. `weights` is how many the file holds."""
    if "histories" in header:
        raise InputError("it is a checkpoint, not a model. Run the same training again to finish it.")
    try:
        settings, card = Settings(**_FORMAT_1 | header["settings"]), header["card"]
        layouts = Layouts(**header["layouts"] | {"slots": [Slot(*slot) for slot in header["layouts"]["slots"]]})
        is_valid = _are_valid_layouts(layouts) and _is_valid_card(card, layouts)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise InputError("its header is damaged. Copy or train it again.")
    correlations = (len(layouts.slots) * settings.key_graph_latent) ** 2 * (settings.recipe == "default")
    if max(settings.least_weights, correlations) > weights:
        raise InputError(MISMATCH)
    return settings, layouts, card


def _are_valid_layouts(layouts: Layouts) -> bool:
    numbers = range(len(layouts.slots))
    return (
        0 < len(layouts.slots) <= MAX_SLOTS
        and all(are_all([kind, rank], int) and 0 <= rank < MAX_SLOTS_PER_KIND for kind, rank, *_ in layouts.slots)
        and all(are_all([slot.dominance, slot.sex], str) for slot in layouts.slots)
        and len(layouts.vessels) in (0, len(numbers))
        and all(are_all([*always, *ever], str) for always, ever in layouts.vessels)
        and all(are_all(layout, int) and 0 < len(layout) <= MAX_SLOTS for layout in layouts.seen)
        and {slot for layout in layouts.seen for slot in layout} == set(numbers)
        and are_all(layouts.counts, int)
        and len(layouts.counts) == len(layouts.seen)
        and min(layouts.counts) > 0
    )


def _is_valid_card(card: dict[str, Any], layouts: Layouts) -> bool:
    trained, kinds = card["trained_on"], {Kind(slot.kind).label for slot in layouts.slots}
    measures = [card["cohort"][kind][name] for kind in kinds | card["cohort"].keys() for name in ("tips", "span_mm")]
    return (
        are_all(trained["origins"], str)
        and are_all([card["anatomy"], trained["credit"]], str)
        and all(len(each) == 5 and are_all(each, int, float) and min(each) > 0 for each in measures)
        and ("reference" not in card or _is_valid_reference(card["reference"]))
        and all(map(_is_valid_reference, card.get("reference_by_sex", {}).values()))
    )


def _is_valid_reference(reference: dict[str, Any]) -> bool:
    """Each distribution is a count and then its quantiles, and each kind has one for every reach and calibre."""
    distributions, is_whole = list(reference["traits"].values()), are_all([reference["cases"]], int)
    for kind in reference["kinds"].values():
        cells = len(kind["reaches_mm"]) * len(kind["calibres_mm"])
        is_whole &= are_all([kind["trees"], *kind["reaches_mm"], *kind["calibres_mm"]], int, float) and cells > 0
        is_whole &= kind["spreads"].keys() == set(DEPTH_UNITS) and {*map(len, kind["spreads"].values())} == {cells}
        distributions += [cell for spread in kind["spreads"].values() for cell in spread]
    sizes = (len(each) == 1 + len(LEVELS) or (len(each) == 1 and each[0] < MIN_CASES) for each in distributions)
    return is_whole and all(sizes) and all(are_all(each, int, float) and each[0] >= 0 for each in distributions)
