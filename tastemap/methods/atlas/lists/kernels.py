"""Compiled per-user loops. `indptr`, `items` and `weights` are the histories in CSR form.

`candidates` has shape (users, candidates), and so has each returned feature.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import kernel
from tastemap.methods.linalg.item_products import select_largest

NEIGHBOR_COUNT = 100
MAX_USERS_PER_ITEM = 300
"""The neighbour search takes a systematic sample of the users of a more popular item."""
THEME_FRACTION = 0.95
"""The expected fraction of a single-genre history that has the genre."""
THEME_LOG_ODDS = -5.0
"""The prior log odds that a history is single-genre."""
SINGLE_ITEM_LOG_ODDS = 2.0
"""Added for a history of one item, which is too short to give evidence of a theme."""
THEME_LENGTH = 10
"""The theme feature decays for longer histories, where the other features suffice."""
WALK_GAIN = 1.5
"""The retrieval score of the random walk's best item. That of the best linked item is 1."""
MIN_WEIGHT = 1e-4
"""History items with a lower weight are skipped."""


@kernel
def retrieve_candidates(
    indptr: Ints,
    items: Ints,
    weights: Floats,
    repeat_scores: Floats,
    neighbors: Ints,
    cosine: Floats,
    walk: tuple[Ints, Ints, Floats],
    walk_weights: Floats,
    boost: Floats,
    prior: Floats,
    popular_items: Ints,
    scores: Floats,
    candidates: Ints,
    history_pairs: Ints,
    centrality: Floats,
) -> None:
    """Add each history's links to `scores`, which start at `prior`, and select the top items.

    The rows of the CSR matrix `walk` are added too, for the items with `walk_weights`.
    A history item gains its `repeat_scores` entry, or scores 0 if that is negative. The outputs
    are `candidates`, each candidate's index in `items` or -1 (`history_pairs`), and each history
    item's sum of links from the other history items (`centrality`).
    """
    sums = np.zeros(len(prior), np.float32)
    walk_sums = np.zeros(len(prior), np.float32)
    walk_indptr, walk_targets, walk_values = walk
    touched = np.empty(len(prior) + 1, np.uint32)
    pair_numbers = np.zeros(len(prior), np.int32)  # 1-based; 0 outside the history
    values = np.empty(len(prior), np.float32)
    epsilon = np.float32(1e-12)  # keeps the sum of a touched item nonzero
    for user in range(len(scores)):
        count = 0
        for item in popular_items:
            touched[count] = item
            sums[item] = epsilon
            count += 1
        for pair in range(indptr[user], indptr[user + 1]):
            source = items[pair]
            touched[count] = source
            pair_numbers[source] = pair + 1
            count += sums[source] == 0
            sums[source] += epsilon
            targets = neighbors[source]
            strengths = cosine[source]
            weight = weights[pair]
            for link in range(len(targets)):
                if targets[link] < 0:
                    break
                target = np.uint32(targets[link])
                touched[np.uint32(count)] = target
                count += sums[target] == 0
                sums[target] += epsilon + weight * strengths[link]
            if walk_weights[pair] < MIN_WEIGHT:
                continue
            for entry in range(walk_indptr[source], walk_indptr[source + 1]):
                target = np.uint32(walk_targets[entry])
                touched[np.uint32(count)] = target
                count += sums[target] == 0
                sums[target] += epsilon
                walk_sums[target] += walk_weights[pair] * walk_values[entry]
        max_sum = max_walk_sum = np.float32(1e-9)
        for item in touched[:count]:
            if not pair_numbers[item]:
                max_sum = max(max_sum, sums[item] * boost[item])
                max_walk_sum = max(max_walk_sum, walk_sums[item])
        for index in range(count):
            item = touched[index]
            values[index] = prior[item] + sums[item] * boost[item] / max_sum
            values[index] += WALK_GAIN * np.sqrt(min(walk_sums[item] / max_walk_sum, 1))
            if pair_numbers[item]:
                centrality[pair_numbers[item] - 1] = sums[item]
                gain = repeat_scores[pair_numbers[item] - 1]
                values[index] = values[index] + gain if gain >= 0 else 0
            scores[user, item] = values[index]
            sums[item] = walk_sums[item] = 0
        for slot, index in enumerate(select_largest(values[:count], candidates.shape[1])):
            candidates[user, slot] = touched[index]
            history_pairs[user, slot] = pair_numbers[touched[index]] - 1
        for item in items[indptr[user] : indptr[user + 1]]:
            pair_numbers[item] = 0


@kernel
def sum_by_user(indptr: Ints, pair_values: Floats) -> Floats:
    """Sum the rows of each user. Unlike np.add.reduceat, it allows an empty history."""
    sums = np.zeros((len(indptr) - 1, pair_values.shape[1]), np.float32)
    for user in range(len(sums)):
        for pair in range(indptr[user], indptr[user + 1]):
            for column in range(pair_values.shape[1]):
                sums[user, column] += pair_values[pair, column]
    return sums


@kernel
def sum_rows(
    indptr: Ints,
    items: Ints,
    weightings: Floats,
    matrix: tuple[Ints, Ints, Floats],
    candidates: Ints,
) -> Floats:
    """Return each row of `weightings` times the item-item CSR `matrix`, at the candidates."""
    matrix_indptr, targets, values = matrix
    user_count, width = candidates.shape
    sums = np.zeros((len(weightings), user_count, width), np.float32)
    slots = np.zeros(len(matrix_indptr), np.int32)  # 1-based; 0 outside the candidates
    for user in range(user_count):
        for slot, item in enumerate(candidates[user]):
            slots[item] = slot + 1
        for pair in range(indptr[user], indptr[user + 1]):
            if weightings[:, pair].max() < MIN_WEIGHT:
                continue
            for entry in range(matrix_indptr[items[pair]], matrix_indptr[items[pair] + 1]):
                slot = slots[np.uint32(targets[entry])]
                if slot:
                    for row in range(len(weightings)):
                        sums[row, user, slot - 1] += weightings[row, pair] * values[entry]
        for item in candidates[user]:
            slots[item] = 0
    return sums


@kernel
def sum_inner_products(
    indptr: Ints, items: Ints, weightings: Floats, vectors: Floats, candidates: Ints
) -> Floats:
    """Return each candidate's inner product with the history's sum under each weighting."""
    sums = np.zeros((len(weightings), *candidates.shape), np.float32)
    for user in range(len(candidates)):
        profiles = np.zeros((len(weightings), vectors.shape[1]), np.float32)
        for pair in range(indptr[user], indptr[user + 1]):
            vector = vectors[items[pair]]
            for row in range(len(weightings)):
                for axis in range(len(vector)):
                    profiles[row, axis] += weightings[row, pair] * vector[axis]
        for slot, item in enumerate(candidates[user]):
            vector = vectors[item]
            for row in range(len(weightings)):
                total = np.float32(0)
                for axis in range(len(vector)):
                    total += profiles[row, axis] * vector[axis]
                sums[row, user, slot] = total
    return sums


@kernel
def sum_links(
    indptr: Ints,
    items: Ints,
    weightings: Floats,
    weights: Floats,
    latest_weights: Floats,
    neighbors: Ints,
    cosine: Floats,
    sequence: Floats,
    candidates: Ints,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Sum the links from the history to each candidate.

    Returns the cosines under each row of `weightings`, the sequence links under `weights` and
    under `latest_weights`, and the squared cosines and the number of links under `weights`.
    """
    user_count, width = candidates.shape
    cosine_sums = np.zeros((user_count, len(weightings), width), np.float32)
    sequence_sums = np.zeros(candidates.shape, np.float32)
    latest_sums = np.zeros_like(sequence_sums)
    square_sums = np.zeros_like(sequence_sums)
    link_counts = np.zeros_like(sequence_sums)
    # Links to other items go to a spare slot, so that no loop branches and the sums vectorise.
    slots = np.full(len(neighbors) + 1, width, np.uint32)
    cosines = np.zeros(width + 1, np.float32)
    sequences = np.zeros(width + 1, np.float32)
    for user in range(user_count):
        for slot, item in enumerate(candidates[user]):
            slots[item + 1] = slot
        for pair in range(indptr[user], indptr[user + 1]):
            weight = weights[pair]
            latest_weight = latest_weights[pair]
            if not weight:
                continue
            item = items[pair]
            for link in range(neighbors.shape[1]):
                target_slot = slots[np.uint32(neighbors[item, link] + 1)]
                cosines[target_slot] = cosine[item, link]
                sequences[target_slot] = sequence[item, link]
            for row in range(len(weightings)):
                row_weight = weightings[row, pair]
                for slot in range(width):
                    cosine_sums[user, row, slot] += row_weight * cosines[slot]
            for slot in range(width):
                sequence_sums[user, slot] += weight * sequences[slot]
                latest_sums[user, slot] += latest_weight * sequences[slot]
            for slot in range(width):
                square_sums[user, slot] += weight * cosines[slot] * cosines[slot]
                link_counts[user, slot] += weight * np.float32(cosines[slot] > 0)
            cosines[:] = 0
            sequences[:] = 0
        for item in candidates[user]:
            slots[item + 1] = width
    return cosine_sums, sequence_sums, latest_sums, square_sums, link_counts


@kernel
def apply_low_pass(
    indptr: Ints,
    items: Ints,
    weightings: Floats,
    cutoffs: Ints,
    eigenvectors: Floats,
    scales: Floats,
    candidates: Ints,
) -> Floats:
    """Return w D⁻¹ V V' D at the candidates, in shape (users, filters, candidates).

    Filter f has w = `weightings[f]` and the first `cutoffs[f]` columns of V. Its output is
    divided by its root mean square over the user's candidates.
    """
    smoothed = np.zeros((len(candidates), len(cutoffs), candidates.shape[1]), np.float32)
    for user in range(len(candidates)):
        spectra = np.zeros((len(cutoffs), eigenvectors.shape[1]), np.float32)
        for pair in range(indptr[user], indptr[user + 1]):
            vector = eigenvectors[items[pair]]
            for row in range(len(cutoffs)):
                weight = weightings[row, pair] / scales[items[pair]]
                for axis in range(cutoffs[row]):
                    spectra[row, axis] += weight * vector[axis]
        squares = np.zeros(len(cutoffs), np.float32)
        for slot, item in enumerate(candidates[user]):
            vector = eigenvectors[item]
            for row in range(len(cutoffs)):
                total = np.float32(0)
                for axis in range(cutoffs[row]):
                    total += spectra[row, axis] * vector[axis]
                smoothed[user, row, slot] = total * scales[item]
                squares[row] += smoothed[user, row, slot] ** 2
        for row in range(len(cutoffs)):
            factor = 1 / (np.sqrt(squares[row] / candidates.shape[1]) + 1e-6)
            for slot in range(candidates.shape[1]):
                smoothed[user, row, slot] *= factor
    return smoothed


@kernel
def sum_token_cosines(
    indptr: Ints,
    items: Ints,
    weights: Floats,
    token_indptr: Ints,
    tokens: Ints,
    token_weights: Floats,
    token_count: int,
    candidates: Ints,
) -> Floats:
    """Return the weighted sum of the cosines between each candidate's tokens and the history's."""
    sums = np.zeros(candidates.shape, np.float32)
    profile = np.zeros(token_count, np.float32)
    for user in range(len(candidates)):
        for pair in range(indptr[user], indptr[user + 1]):
            for entry in range(token_indptr[items[pair]], token_indptr[items[pair] + 1]):
                profile[tokens[entry]] += weights[pair] * token_weights[entry]
        for slot, item in enumerate(candidates[user]):
            for entry in range(token_indptr[item], token_indptr[item + 1]):
                sums[user, slot] += profile[tokens[entry]] * token_weights[entry]
        for item in items[indptr[user] : indptr[user + 1]]:
            for entry in range(token_indptr[item], token_indptr[item + 1]):
                profile[tokens[entry]] = 0
    return sums


@kernel
def match_themes(
    indptr: Ints,
    items: Ints,
    weights: Floats,
    genre_indptr: Ints,
    genres: Ints,
    genre_fractions: Floats,
    candidates: Ints,
) -> Floats:
    """Return the probability that the history was drawn from one of the candidate's genres.

    The alternative is a draw from all items, in which each genre has its `genre_fractions` of the
    likes. The genres' probabilities are scaled to sum to at most 1.
    """
    probabilities = np.zeros(candidates.shape, np.float32)
    match_evidence = np.log(THEME_FRACTION / genre_fractions)
    mismatch_evidence = np.log((1 - THEME_FRACTION) / (1 - genre_fractions))
    for user in range(len(candidates)):
        themes = np.zeros(len(genre_fractions))
        length = 0.0
        for pair in range(indptr[user], indptr[user + 1]):
            length += weights[pair]
            for entry in range(genre_indptr[items[pair]], genre_indptr[items[pair] + 1]):
                themes[genres[entry]] += weights[pair]
        total = 0.0
        log_odds = THEME_LOG_ODDS + SINGLE_ITEM_LOG_ODDS * (length <= 1)
        for genre, count in enumerate(themes):
            if count:
                evidence = (
                    count * match_evidence[genre] + (length - count) * mismatch_evidence[genre]
                )
                themes[genre] = 1 / (1 + np.exp(min(-log_odds - evidence, 50)))
                total += themes[genre]
        total = max(total, 1) * (1 + (length / THEME_LENGTH) ** 4)
        for slot, item in enumerate(candidates[user]):
            for entry in range(genre_indptr[item], genre_indptr[item + 1]):
                probabilities[user, slot] += themes[genres[entry]] / total
    return probabilities


@kernel
def count_neighbor_votes(
    indptr: Ints,
    items: Ints,
    weights: Floats,
    item_indptr: Ints,
    item_users: Ints,
    user_indptr: Ints,
    user_items: Ints,
    user_weights: Floats,
    user_scales: Floats,
    candidates: Ints,
) -> Floats:
    """Return the fraction of the nearest users, weighted by cubed cosine, with each candidate."""
    fractions = np.zeros(candidates.shape, np.float32)
    overlaps = np.zeros(len(user_scales), np.float32)
    cosines = np.empty_like(overlaps)
    touched = np.empty(len(overlaps) + 1, np.uint32)
    votes = np.zeros(len(item_indptr), np.float32)
    in_history = np.zeros(len(item_indptr), np.bool_)
    for user in range(len(candidates)):
        count = 0
        for pair in range(indptr[user], indptr[user + 1]):
            in_history[items[pair]] = True
            start = item_indptr[items[pair]]
            stop = item_indptr[items[pair] + 1]
            step = 1 + (stop - start) // MAX_USERS_PER_ITEM
            weight = np.float32(step * weights[pair] / (stop - start + 2) ** 0.25)
            for entry in range(start + items[pair] % step, stop if weight else start, step):
                neighbor = np.uint32(item_users[np.uint32(entry)])
                touched[np.uint32(count)] = neighbor
                count += overlaps[neighbor] == 0
                overlaps[neighbor] += weight
        for index in range(count):
            cosines[index] = overlaps[touched[index]] * user_scales[touched[index]]
            overlaps[touched[index]] = 0
        for item in candidates[user]:
            votes[item] = 0
        total = 1e-30
        for index in select_largest(cosines[:count], NEIGHBOR_COUNT):
            start = user_indptr[touched[index]]
            stop = user_indptr[touched[index] + 1]
            first_unseen = start
            while first_unseen < stop and in_history[user_items[first_unseen]]:
                first_unseen += 1
            # A neighbour with no item outside the history, such as the user, does not vote.
            if first_unseen < stop:
                weight = cosines[index] * cosines[index] * cosines[index]
                total += weight
                for cell in range(np.uint32(start), np.uint32(stop)):
                    votes[np.uint32(user_items[cell])] += weight * user_weights[cell]
        for slot, item in enumerate(candidates[user]):
            fractions[user, slot] = votes[item] / total
        for item in items[indptr[user] : indptr[user + 1]]:
            in_history[item] = False
    return fractions


@kernel
def find_strongest_sources(
    indptr: Ints,
    items: Ints,
    weights: Floats,
    neighbors: Ints,
    cosine: Floats,
    list_indptr: Ints,
    list_items: Ints,
    source_count: int,
) -> Ints:
    """Return, for each list entry, the indices in `items` of its strongest links, padded by -1."""
    sources = np.full((len(list_items), source_count), -1, np.int32)
    strengths = np.zeros(sources.shape, np.float32)
    entry_numbers = np.zeros(len(neighbors), np.int32)  # 1-based; 0 outside the list
    for user in range(len(indptr) - 1):
        for entry in range(list_indptr[user], list_indptr[user + 1]):
            entry_numbers[list_items[entry]] = entry + 1
        for pair in range(indptr[user], indptr[user + 1]):
            for link, target in enumerate(neighbors[items[pair]]):
                if target >= 0 and entry_numbers[target]:
                    entry = entry_numbers[target] - 1
                    source = pair
                    strength = weights[pair] * cosine[items[pair], link]
                    for rank in range(source_count):  # insertion sort, strongest first
                        if strength > strengths[entry, rank]:
                            strengths[entry, rank], strength = strength, strengths[entry, rank]
                            sources[entry, rank], source = source, sources[entry, rank]
        for entry in range(list_indptr[user], list_indptr[user + 1]):
            entry_numbers[list_items[entry]] = 0
    return sources
