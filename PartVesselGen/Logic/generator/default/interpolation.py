"""Blends the latents of two cases whose key graphs differ."""

import numpy as np

from PartVesselGen.Logic.vessels import Floats, Ints


def blended_nodes(first: dict[str, Floats], second: dict[str, Floats], tips: Ints, share: float) -> dict[str, Floats]:
    """Return the node latents of trees with these `tips`, that are this `share` of the way from one case to the other.

    Nodes correspond if they lie on the same path of larger and smaller children. A latent that neither has is NaN.
    """
    sides, weights = (first, second), np.array([1 - share, share])
    rows: list[tuple[int, ...]] = []
    for count, *roots in zip(tips.tolist(), *(roots_of(side["tips"]) for side in sides), strict=True):
        rows.append((count, *roots))
        stack = [(count, *(root + 1 for root in roots))]
        while stack:
            rows.append(row := stack.pop())
            if (count := row[0]) > 1:
                own = [(n, side["tips"]) for n, side in zip(row[1:], sides, strict=True)]
                lefts = [n + 1 if n >= 0 and known[n] > 1 else -1 for n, known in own]
                rights = [
                    n + 2 * known[n + 1] if left >= 0 else -1 for (n, known), left in zip(own, lefts, strict=True)
                ]
                shares = [known[r] / known[n] if r >= 0 else 0.5 for (n, known), r in zip(own, rights, strict=True)]
                fraction = np.average(shares, weights=weights * (np.array(rights) >= 0) + 1e-9)
                smaller = int(np.clip(round(count * fraction), 1, count // 2))
                stack += [(smaller, *rights), (count - smaller, *lefts)]
    counts, *matches = np.array(rows).T
    nearer = int(share > 0.5)
    blended = {"tips": counts, "names": np.where(matches[nearer] >= 0, sides[nearer]["names"][matches[nearer]], -1)}
    for name in first.keys() - blended.keys():
        values = np.array(
            [np.where(at[:, None] >= 0, side[name][at], np.nan) for side, at in zip(sides, matches, strict=True)]
        )
        known = np.isfinite(values) * (weights[:, None, None] + 1e-9)
        blended[name] = np.nansum(known * values, axis=0) / np.where(known.any(axis=0), known.sum(axis=0), np.nan)
    return blended


def roots_of(tips: Ints) -> Ints:
    """The index of each tree's root, given every node's tip count in preorder."""
    roots = [0]
    while (following := roots[-1] + 2 * int(tips[roots[-1]])) < len(tips):
        roots.append(following)
    return np.array(roots)
