"""The built-in methods. Assets, command-line choices and contract tests derive from this list."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, cast

from tastemap.errors import resolve_name

if TYPE_CHECKING:
    from tastemap.methods.base import Method

Family = Literal["baseline", "linear", "nonlinear", "atlas", "control"]
Tag = Literal[
    "default",
    "default_clicks",
    "needs_ratings",
    "needs_times",
    "control",
    "ranks_only",
    "uses_test_times",
]
"""- `default`, `default_clicks`: runs in a study of ratings, or of clicks, that specifies no methods.
- `needs_ratings`: cannot learn from clicks.
- `needs_times`: is not a default if the data has no timestamps.
- `control`: a negative control, which is expected to score worst.
- `ranks_only`: gives lists, and predicts no ratings.
- `uses_test_times`: uses the timestamp of each test rating, unlike the other methods.
"""


@dataclass(frozen=True)
class MethodSpec:
    name: str
    class_path: str
    """`module.Class` under `tastemap.methods`, imported on first use."""
    family: Family
    summary: str
    tags: tuple[Tag, ...] = ()

    @property
    def servable(self) -> bool:
        """Whether the method may be selected for serving by its leaderboard score."""
        return "control" not in self.tags and "uses_test_times" not in self.tags

    @property
    def path(self) -> str:
        return f"tastemap.methods.{self.class_path}"

    def load(self) -> type[Method[Any]]:
        module, _, name = self.path.rpartition(".")
        return cast("type[Method[Any]]", getattr(import_module(module), name))


# fmt: off
_SPECS = [
    MethodSpec("popular", "baselines.popular.Popular", "baseline", "The items that most users liked; ranks only", ("default", "default_clicks", "ranks_only")),
    MethodSpec("trending", "baselines.popular.Trending", "baseline", "Popularity that fades with age; ranks only", ("default", "default_clicks", "needs_times", "ranks_only")),
    MethodSpec("item_mean", "baselines.means.ItemMean", "baseline", "Each item's mean rating", ("needs_ratings",)),
    MethodSpec("bias", "baselines.means.Bias", "baseline", "A mean, a user bias and an item bias", ("default", "needs_ratings")),
    MethodSpec("pearson", "knn.pearson.Pearson", "baseline", "User kNN by Pearson correlation", ("default", "needs_ratings")),
    MethodSpec("cosine", "knn.user_knn.Cosine", "baseline", "User kNN by cosine, with no reduction", ("default", "default_clicks")),
    MethodSpec("als", "factorization.als.Als", "baseline", "Biased matrix factorisation", ("default", "needs_ratings")),
    MethodSpec("ease", "item_item.ease.Ease", "baseline", "A linear item-item autoencoder; ranks only", ("default", "default_clicks", "ranks_only")),
    MethodSpec("item_knn", "item_item.item_knn.ItemKnn", "baseline", "Item kNN by shrunk cosine; ranks only", ("ranks_only",)),
    MethodSpec("ials", "factorization.ials.Ials", "baseline", "Implicit-feedback matrix factorisation; ranks only", ("default_clicks", "ranks_only")),
    MethodSpec("graph_filter", "item_item.graph_filter.GraphFilter", "baseline", "A low-pass filter on the items' graph; ranks only", ("default_clicks", "ranks_only")),
    MethodSpec("random_walk", "item_item.random_walk.RandomWalk", "baseline", "A walk on the transitions between items; ranks only", ("default_clicks", "needs_times", "ranks_only")),
    MethodSpec("svd", "factorization.svd.Svd", "linear", "SVD of the mean-filled matrix", ("default", "default_clicks")),
    MethodSpec("svd_foldin", "factorization.svd.SvdFoldIn", "linear", "SVD that folds new users in"),
    MethodSpec("svd_zha_simon", "factorization.svd_zha_simon.SvdZhaSimon", "linear", "SVD updated as users arrive"),
    MethodSpec("eigentaste", "clustered.eigentaste.Eigentaste", "linear", "PCA of a gauge set, then clustering", ("default",)),
    MethodSpec("iterative_pca", "clustered.iterative_pca.IterativePca", "linear", "PCA with iterative imputation, then clustering", ("default",)),
    MethodSpec("local_pca", "clustered.local_pca.LocalPca", "nonlinear", "A PCA for each cluster of users", ("default",)),
    MethodSpec("atlas", "atlas.method.Atlas", "atlas", "Bayesian factors on the items' manifold", ("default", "default_clicks")),
    MethodSpec("atlas_time", "atlas.temporal.AtlasTime", "atlas", "Atlas with temporal effects, given each test rating's time", ("needs_ratings", "uses_test_times")),
    MethodSpec("atlas_linear", "atlas.method.AtlasLinear", "atlas", "Atlas with a linear kernel", ("needs_ratings",)),
    MethodSpec("pca", "embeddings.projections.PCA", "linear", "Principal components of the users' rows", ("default", "default_clicks")),
    MethodSpec("mds", "embeddings.projections.MDS", "linear", "Classical scaling of the rows' distances"),
    MethodSpec("isomap", "embeddings.isomaps.Isomap", "nonlinear", "Classical scaling of geodesic distances", ("default", "default_clicks")),
    MethodSpec("isomap_landmark", "embeddings.isomaps.Landmark", "nonlinear", "Isomap with paths from landmarks only"),
    MethodSpec("isomap_robust", "embeddings.isomaps.Robust", "nonlinear", "Isomap without users that short-circuit the graph"),
    MethodSpec("isomap_pruned", "embeddings.isomaps.Pruned", "nonlinear", "Isomap without edges that break local linearity"),
    MethodSpec("isomap_torn", "embeddings.isomaps.Torn", "nonlinear", "Isomap with essential loops cut"),
    MethodSpec("isomap_adaptive", "embeddings.isomaps.Adaptive", "nonlinear", "Isomap with adaptive neighbourhood sizes"),
    MethodSpec("lle", "embeddings.spectral.LLE", "nonlinear", "Locally linear embedding", ("default", "default_clicks")),
    MethodSpec("ltsa", "embeddings.spectral.LTSA", "nonlinear", "Local tangent space alignment"),
    MethodSpec("conformal", "embeddings.spectral.Conformal", "nonlinear", "Conformal eigenmaps: LLE that preserves local angles"),
    MethodSpec("kernel_pca", "embeddings.projections.KernelPCA", "nonlinear", "PCA under a Gaussian kernel"),
    MethodSpec("laplacian", "embeddings.spectral.Laplacian", "nonlinear", "Laplacian eigenmaps"),
    MethodSpec("diffusion", "embeddings.spectral.Diffusion", "nonlinear", "Diffusion maps"),
    MethodSpec("umap", "embeddings.spectral.UMAP", "nonlinear", "UMAP (needs the `umap` extra)"),
    MethodSpec("shuffled", "embeddings.projections.Shuffled", "control", "PCA with users permuted: a negative control", ("control",)),
]
# fmt: on

METHODS = {spec.name: spec for spec in _SPECS}


def list_default_methods(feedback: str = "ratings", timed: bool = True) -> list[str]:
    tag = "default" if feedback == "ratings" else "default_clicks"
    specs = (spec for spec in METHODS.values() if tag in spec.tags)
    return [spec.name for spec in specs if timed or "needs_times" not in spec.tags]


def get_method_spec(name: str) -> MethodSpec:
    return METHODS[resolve_name("method", name, METHODS)]


def is_servable(name: str) -> bool:
    return name not in METHODS or METHODS[name].servable
