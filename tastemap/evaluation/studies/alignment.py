"""Cross-system personalisation: ratings or lists in system B for users known only in system A."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from tastemap import manifold
from tastemap._utils.arrays import Floats, Ints, Sparse, Texts
from tastemap.errors import CannotFit
from tastemap.evaluation.metrics import sum_errors_by_user
from tastemap.evaluation.scoring import Evaluator
from tastemap.inference.prediction import predict
from tastemap.methods.base import Method, Queries
from tastemap.methods.biases import Biases
from tastemap.methods.knn.user_knn import UserKnn, UserKnnSettings
from tastemap.methods.rows import build_unit_rows
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:
    from tastemap.manifold.alignment import Kind

TEST_FRACTION = 0.25
"""The fraction of the common users whose ratings in B are held out."""
LINKED_FRACTIONS = 0.05, 0.1, 0.25, 0.5, 1.0
"""The fractions of the remaining common users whose identity is linked across the systems."""
MIN_COMMON_USERS = 20
NEIGHBORS = 20
COMPONENTS = 14
ALIGNERS = "laplacian", "lle"
POOLED = "svd", "pearson", "cosine"
"""The gold standards, which see both systems as one."""
BASELINES = {
    "ratings": ("popular", "item_mean", "svd", "pearson"),
    "clicks": ("popular", "svd", "cosine"),
}


class AlignmentTask(NamedTuple):
    method: str
    crossed: int


@dataclass(frozen=True, eq=False)
class Systems:
    a: Ratings
    b: Ratings
    """Without the held-out users."""
    test: Ratings
    linkable: Texts
    """The users in both `a` and `b`, in the order in which they cross over."""
    seed: int

    @classmethod
    def from_ratings(cls, a: Ratings, b: Ratings | None, seed: int) -> Systems:
        """With no `b`, a seeded half of `a`'s items makes the second system."""
        rng = np.random.default_rng(seed)
        if b is None:
            in_b = (rng.permutation(len(a.items)) % 2 == 1)[a.item]
            a, b = a.take(~in_b), a.take(in_b)
        if a.feedback != b.feedback:
            raise CannotFit(
                f"The first system holds {a.feedback} and the second {b.feedback}; aligning them "
                "needs one kind. --feedback clicks reads both as clicks."
            )
        common = rng.permutation(a.users.ids[b.users.get_rows(a.users) >= 0])
        if len(common) < MIN_COMMON_USERS:
            raise CannotFit(
                f"The two systems have {len(common)} user ids in common; "
                f"aligning them needs {MIN_COMMON_USERS}."
            )
        count = round(TEST_FRACTION * len(common))
        test_mask = np.isin(b.user, b.users.get_rows(common[:count]))
        return cls(a, b.take(~test_mask).resolve_scale(), b.take(test_mask), common[count:], seed)

    def __len__(self) -> int:
        return len(self.a) + len(self.b)

    @property
    def levels(self) -> list[int]:
        return sorted(
            {max(round(fraction * len(self.linkable)), 2) for fraction in LINKED_FRACTIONS}
        )

    @property
    def tasks(self) -> list[AlignmentTask]:
        """The baselines are fitted once: they use no link, or every link."""
        aligned = [AlignmentTask(kind, level) for level in self.levels for kind in ALIGNERS]
        names = BASELINES[self.b.feedback]
        return aligned + [AlignmentTask(name, len(self.linkable)) for name in names]


def score_alignment(systems: Systems, task: AlignmentTask) -> dict[str, Floats]:
    """Return each held-out user's errors in B or, for clicks, their list's nDCG there."""
    test = systems.test
    b = systems.b
    if task.method in POOLED:
        method = fit_method(task.method, _pool_systems(systems), systems.seed, {})
        queries = method.training_queries
        test = replace(test, items=_prefix_ids("B", test.items))
    elif task.method in ALIGNERS:
        method, queries = _fit_aligned_knn(systems, task)
    else:
        name = task.method.replace("popular", "bias") if b.feedback == "ratings" else task.method
        method = fit_method(name, b, systems.seed, {})
        queries = method.fold_in_users(_build_empty_histories(systems))
    if b.feedback == "clicks":
        in_b = _prefix_ids("B", b.items).get_rows(method.ratings.items) >= 0
        allowed = in_b if task.method in POOLED else None
        evaluator = Evaluator(test, b, seed=systems.seed)
        return evaluator.evaluate_lists(method, queries, allowed).by_user
    user = queries.ratings.users.get_rows(test.users)[test.user]
    predicted, _ = predict(method, queries, user, test.items, test.item, test.time)
    return sum_errors_by_user(test, np.clip(predicted, *b.scale))


def _fit_aligned_knn(systems: Systems, task: AlignmentTask) -> tuple[Method[Any], Queries]:
    """User kNN in B, with each held-out user at their aligned coordinates."""
    a = systems.a
    b = systems.b
    test = systems.test
    crossed = systems.linkable[: task.crossed]
    pairs = a.users.get_rows(crossed), b.users.get_rows(crossed)
    rows_a, graph_a = _build_rows_and_graph(a)
    rows_b, graph_b = _build_rows_and_graph(b)
    kind = cast("Kind", task.method)
    coordinates_a, coordinates_b = manifold.align(
        rows_a, rows_b, pairs, kind, NEIGHBORS, COMPONENTS, (graph_a, graph_b)
    )
    queries = Queries(
        _build_empty_histories(systems),
        np.full(len(test.users), -1),
        coordinates_a[a.users.get_rows(test.users)],
    )
    return AlignedKnn(b, coordinates_b, systems.seed), queries


def _build_rows_and_graph(system: Ratings) -> tuple[Sparse, tuple[Ints, Floats]]:
    """A system's rows and their neighbours, which every task shares."""
    rows = system.get_cached(
        "alignment rows", lambda: build_unit_rows(system, _compute_item_residuals(system))
    )
    return rows, system.get_cached("alignment graph", lambda: manifold.nearest(rows, NEIGHBORS))


class AlignedKnn(UserKnn[UserKnnSettings]):
    """User kNN on given coordinates."""

    def __init__(self, ratings: Ratings, coordinates: Floats, seed: int) -> None:
        super().__init__(ratings, UserKnnSettings(), seed)
        self.coordinates = coordinates
        self._residuals = _compute_item_residuals(ratings).astype(np.float32)


def _compute_item_residuals(ratings: Ratings) -> Floats:
    """Subtract the mean and the item bias. The user bias stays, as it must transfer too."""
    biases = Biases.from_ratings(ratings)
    return np.asarray(
        biases.compute_residuals(ratings) + biases.compute_user_biases(ratings)[ratings.user]
    )


def _build_empty_histories(systems: Systems) -> Ratings:
    """The held-out users, who have no ratings in B."""
    no_rows = np.empty(0, dtype=np.int32)
    return systems.b.with_rows(systems.test.users, systems.b.items, no_rows, no_rows, np.empty(0))


def _pool_systems(systems: Systems) -> Ratings:
    """Merge the systems into one with both item sets, on B's scale."""
    a = systems.a
    b = systems.b
    if b.feedback == "ratings":
        a = replace(a, value=np.interp(a.value, a.scale, b.scale))
    a = replace(a, items=_prefix_ids("A", a.items))
    b = replace(b, items=_prefix_ids("B", b.items))
    return b.merge(a).with_catalogue(Catalogue()).sort_ids()


def _prefix_ids(system: str, items: Vocabulary) -> Vocabulary:
    return Vocabulary.from_ids(system + id_ for id_ in items)
