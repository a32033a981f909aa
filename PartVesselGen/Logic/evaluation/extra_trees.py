"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006) for two classes, grown and applied in one pass.

An evaluation grows some 10,000 trees on a few hundred rows. scikit-learn's `ExtraTreesClassifier` gives the same
probabilities, but spends most of its time setting up each tree.
"""

import math

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

TREES = 200


def probabilities(training: Floats, is_positive: Bools, queries: Floats, seed: int, trees: int = TREES) -> Floats:
    """Return the probability that each row of `queries` is positive, with both classes weighted equally."""
    weights = np.where(is_positive, 1 / is_positive.sum(), 1 / (~is_positive).sum())
    rows = np.concatenate([training, queries], dtype=float)
    votes = _votes(np.ascontiguousarray(rows.T), weights, weights * is_positive, trees, int(seed))
    return votes[len(training) :] / trees


@kernel
def _votes(columns: Floats, weights: Floats, positive_weights: Floats, trees: int, seed: int) -> Floats:
    """Sum the positive share of each query's leaf over all trees. The queries follow the training rows in `columns`."""
    np.random.seed(seed)  # This is Numba's own generator, not NumPy's.
    training = np.arange(len(weights))
    queries = np.arange(len(weights), columns.shape[1])
    features = np.arange(len(columns))
    votes = np.zeros(columns.shape[1])
    # A node is a range of `training` and a range of `queries`. One that no query reaches need not be grown.
    nodes = [(0, len(training), 0, len(queries)) for _ in range(trees)]
    while nodes:
        start, stop, first_query, last_query = nodes.pop()
        rows = training[start:stop]
        asking = queries[first_query:last_query]
        if len(asking) == 0:
            continue
        total, positive = _weights_up_to(columns[0], np.inf, rows, weights, positive_weights)
        feature, threshold = -1, 0.0
        if 0 < positive < total:
            feature, threshold = _best_random_split(columns, features, rows, weights, positive_weights, total, positive)
        if feature < 0:
            for query in asking:
                votes[query] += positive / total
            continue
        middle = start + _partition(rows, columns[feature], threshold)
        middle_query = first_query + _partition(asking, columns[feature], threshold)
        nodes.append((start, middle, first_query, middle_query))
        nodes.append((middle, stop, middle_query, last_query))
    return votes


@subroutine
def _best_random_split(
    columns: Floats,
    features: Ints,
    rows: Ints,
    weights: Floats,
    positive_weights: Floats,
    total: float,
    positive: float,
) -> tuple[int, float]:
    """Cut a few random features at random, and return the feature and threshold that leave the least Gini impurity.

    The feature is -1 if the rows are all alike.
    """
    best_feature, best_threshold, least_impurity = -1, 0.0, np.inf
    tries_left = int(math.sqrt(len(features)))
    for drawn in range(len(features)):
        other = np.random.randint(drawn, len(features))
        features[drawn], features[other] = features[other], features[drawn]
        values = columns[features[drawn]]
        low, high = np.inf, -np.inf
        for row in rows:
            low = min(low, values[row])
            high = max(high, values[row])
        threshold = low + np.random.random() * (high - low)
        if threshold < high:
            below, positive_below = _weights_up_to(values, threshold, rows, weights, positive_weights)
            above, positive_above = total - below, positive - positive_below
            impurity = positive_below * (1 - positive_below / below) + positive_above * (1 - positive_above / above)
            if impurity < least_impurity:
                best_feature, best_threshold, least_impurity = features[drawn], threshold, impurity
        tries_left -= 1
        if tries_left <= 0 and best_feature >= 0:
            break
    return best_feature, best_threshold


@subroutine
def _weights_up_to(
    values: Floats, threshold: float, rows: Ints, weights: Floats, positive_weights: Floats
) -> tuple[float, float]:
    """Return the weight of the rows whose value is at most `threshold`, and that of the positive ones among them."""
    total = positive = 0.0
    for row in rows:
        if values[row] <= threshold:
            total += weights[row]
            positive += positive_weights[row]
    return total, positive


@subroutine
def _partition(rows: Ints, values: Floats, threshold: float) -> int:
    """Move the rows whose value is at most `threshold` to the front, and return how many they are."""
    count = 0
    for index in range(len(rows)):
        if values[rows[index]] <= threshold:
            rows[count], rows[index] = rows[index], rows[count]
            count += 1
    return count
