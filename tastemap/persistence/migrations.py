"""Migrations that are applied when an archive of an earlier format is read.

Format 1 identifies each class by its import path, and format 2 by its tag. Format 3 renames
attributes. A format-1 archive is first converted to format 2.
"""

from typing import Any

import numpy as np

from tastemap.persistence.tags import get_inherited_tags

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "base/embedding": {"width": "n_features"},
    "base/method": {"rates": "predicts_ratings"},
    "cluster_stats": {"members": "member_counts", "likes": "like_counts"},
    "clusters/kmeans": {"centres": "centroids"},
    "ease/by_users": {"rows": "user_items"},
    "method/als": {"factors": "item_factors"},
    "method/ease": {"form": "solution", "scales": "item_scales"},
    "method/isomap": {"rerated": "stale_users"},
    "method/item_mean": {"means": "item_means", "likes": "like_counts"},
    "method/iterative_pca": {"refills": "n_iterations"},
    "method/svd": {"means": "item_means"},
    "method/svd_zha_simon": {"updates": "update_count"},
    "ratings": {"stated": "explicit_fields"},
}
"""Class tag -> {format-2 attribute name: current name}. An entry also applies to subclasses."""

FORMAT_1_TAGS = {
    "methods.model.Model": "model",
    "ratings.table.Ratings": "ratings",
    "ratings.ids.Vocabulary": "vocabulary",
    "ratings.catalogue.Catalogue": "catalogue",
    "methods.biases.Biases": "biases",
    "methods.audience.Audience": "item_svd",
    "methods.tallies.Tallies": "cluster_stats",
    "methods.partitions.Centres": "clusters/kmeans",
    "methods.partitions.Rectangles": "clusters/rectangles",
    "methods.ease_forms.ByItems": "ease/by_items",
    "methods.ease_forms.ByUsers": "ease/by_users",
    "methods.atlas.tastes.Tastes": "atlas/posterior",
    "methods.atlas.new_items.ItemPrior": "atlas/item_prior",
    "methods.atlas.moods.Moods": "atlas/temporal",
    "manifold.conformal.ConformalEigenmaps": "manifold/conformal",
    "manifold.spectral.DiffusionMap": "manifold/diffusion",
    "manifold.isomap.Isomap": "manifold/isomap",
    "manifold.repairs.AdaptiveIsomap": "manifold/isomap_adaptive",
    "manifold.isomap.LandmarkIsomap": "manifold/isomap_landmark",
    "manifold.repairs.PrunedIsomap": "manifold/isomap_pruned",
    "manifold.repairs.RobustIsomap": "manifold/isomap_robust",
    "manifold.repairs.TornIsomap": "manifold/isomap_torn",
    "manifold.kernels.KernelPCA": "manifold/kernel_pca",
    "manifold.spectral.LaplacianEigenmaps": "manifold/laplacian",
    "manifold.lle.LocallyLinearEmbedding": "manifold/lle",
    "manifold.ltsa.LTSA": "manifold/ltsa",
    "manifold.kernels.ClassicalMDS": "manifold/mds",
    "manifold.linear.PCA": "manifold/pca",
    "manifold.scaling.Scaling": "manifold/scaling",
    "manifold.umap.UMAP": "manifold/umap",
    "methods.item_mean.ItemMean": "method/item_mean",
    "methods.bias.Bias": "method/bias",
    "methods.pearson.Pearson": "method/pearson",
    "methods.cosine.Cosine": "method/cosine",
    "methods.als.Als": "method/als",
    "methods.ease.Ease": "method/ease",
    "methods.svd.Svd": "method/svd",
    "methods.svd_foldin.SvdFoldIn": "method/svd_foldin",
    "methods.svd_zha_simon.SvdZhaSimon": "method/svd_zha_simon",
    "methods.eigentaste.Eigentaste": "method/eigentaste",
    "methods.iterative_pca.IterativePca": "method/iterative_pca",
    "methods.local_pca.LocalPca": "method/local_pca",
    "methods.atlas.method.Atlas": "method/atlas",
    "methods.atlas.timed.AtlasTime": "method/atlas_time",
    "methods.atlas.method.AtlasLinear": "method/atlas_linear",
    "methods.projections.PCA": "method/pca",
    "methods.projections.MDS": "method/mds",
    "methods.isomaps.Isomap": "method/isomap",
    "methods.isomaps.Landmark": "method/isomap_landmark",
    "methods.isomaps.Robust": "method/isomap_robust",
    "methods.isomaps.Pruned": "method/isomap_pruned",
    "methods.isomaps.Torn": "method/isomap_torn",
    "methods.isomaps.Adaptive": "method/isomap_adaptive",
    "methods.spectral.LLE": "method/lle",
    "methods.spectral.LTSA": "method/ltsa",
    "methods.spectral.Conformal": "method/conformal",
    "methods.projections.KernelPCA": "method/kernel_pca",
    "methods.spectral.Laplacian": "method/laplacian",
    "methods.spectral.Diffusion": "method/diffusion",
    "methods.spectral.UMAP": "method/umap",
    "methods.shuffled.Shuffled": "method/shuffled",
}
"""Import path in release 0.1.0 -> class tag."""

_SVD = {"strengths": "singular_values"}
_CLUSTERED = {"tallies": "cluster_stats"}
FORMAT_1_ATTRIBUTES: dict[str, dict[str, str]] = {
    "atlas/posterior": {
        "unit": "std",
        "usual_noise": "noise_std",
        "level": "item_means",
        "axes": "item_factors",
        "hints": "implicit_factors",
        "noise": "noise_variance",
        "doubt": "item_variance",
        "variance": "prior_variance",
        "hinted_variance": "implicit_variance",
        "caution": "noise_scale",
    },
    "atlas/item_prior": {"typical": "intercept", "slopes": "coefficients"},
    **{
        key: {"tastes": "posterior", "moods": "temporal"}
        for key in ["method/atlas", "method/atlas_linear", "method/atlas_time"]
    },
    "method/svd": _SVD,
    "method/svd_foldin": _SVD,
    "method/svd_zha_simon": _SVD,
    "method/als": {"spread": "residual_scale"},
    "method/eigentaste": _CLUSTERED | {"centre": "gauge_mean", "spread": "gauge_std"},
    "method/iterative_pca": _CLUSTERED,
    "method/local_pca": _CLUSTERED | {"spread": "residual_scale", "counted_in": "labels"},
    "method/shuffled": {"points_dealt": "permuted"},
}
"""Class tag -> {format-1 attribute name: format-2 name}."""


def rename_attributes(cls: type, state: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the saved attributes of an instance of `cls` under their current names."""
    if format_version > 2:
        return state
    new_names: dict[str, str] = {}
    for tag in reversed(get_inherited_tags(cls)):
        new_names |= RENAMED_ATTRIBUTES.get(tag, {})
    return {new_names.get(name, name): value for name, value in state.items()}


def migrate_format_1(description: Any, arrays: Any) -> Any:
    """Convert the JSON description of a format-1 archive to format 2."""
    match description:
        case ["options", _, _, values]:
            return ["settings", values]
        case ["object", module, name, ["dict", ["list", names], values]]:
            tag = FORMAT_1_TAGS[f"{module.removeprefix('tastemap.')}.{name}"]
            names = [FORMAT_1_ATTRIBUTES.get(tag, {}).get(old, old) for old in names]
            state = dict(zip(names, migrate_format_1(values, arrays)[1], strict=True))
            if tag == "ratings":
                _migrate_ratings(state, arrays)
            elif tag == "cluster_stats":
                del state["liked_from"]  # It is now an attribute of the ratings.
            elif tag == "method/ease":
                _migrate_ease(state, arrays)
            elif tag.startswith("method/atlas"):
                del state["audience"]
                state["saved_lists"] = None  # The list model is fitted on first use.
            return ["object", tag, state]
        case ["list" | "tuple" as container, elements]:
            return [container, [migrate_format_1(element, arrays) for element in elements]]
        case ["dict", keys, values]:
            return ["dict", migrate_format_1(keys, arrays), migrate_format_1(values, arrays)]
    return description


def _migrate_ratings(state: dict[str, Any], arrays: Any) -> None:
    """Format 1 derived the scale and the like threshold from the values."""
    values = arrays[state["value"][1]]
    if len(values):
        low = float(values.min())
        high = float(values.max())
        state |= {"scale": ["tuple", [low, high]], "liked_from": low + 0.75 * (high - low)}


def _migrate_ease(state: dict[str, Any], arrays: Any) -> None:
    """Format 1 had one penalty for all items, and could restrict the inverse to the most rated."""
    item_count = len(arrays[state["biases"][2]["item"][1]])
    state["scales"] = np.ones(item_count, np.float32)
    state["settings"][1] |= {"dropout": 0, "user_damping": 0, "item_damping": 0}
    del state["liked_from"]
    solution = state["form"][2]
    if "items" not in solution:
        return
    items = arrays[solution.pop("items")[1]]
    if len(items) < item_count:
        from scipy.sparse import coo_array

        inverse = arrays[solution["inverse"][1]]
        diagonal = np.full(item_count, 1 / state["penalty"], np.float32)
        diagonal[items] = np.diag(inverse)
        block = coo_array(np.eye(len(items), dtype=np.float32) - inverse / diagonal[items])
        coordinates = items[block.row], items[block.col]
        weights = coo_array((block.data, coordinates), (item_count, item_count)).tocsr()
        state["form"] = ["object", "ease/by_blocks", {"weights": weights, "diagonal": diagonal}]
