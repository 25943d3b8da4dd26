"""The tags that identify classes in an archive. A tag is kept when its class is renamed."""

from importlib import import_module
from typing import Any

from tastemap.methods.registry import METHODS

CLASSES = {
    "model": "tastemap.inference.model.Model",
    "rules": "tastemap.inference.rules.Rules",
    "condition": "tastemap.inference.conditions.Condition",
    "precomputed": "tastemap.inference.precomputed.Precomputed",
    "content_space": "tastemap.content.space.ContentSpace",
    "ratings": "tastemap.ratings.table.Ratings",
    "events": "tastemap.ratings.events.Events",
    "event_table": "tastemap.ratings.events.EventTable",
    "vocabulary": "tastemap.ratings.ids.Vocabulary",
    "catalogue": "tastemap.ratings.catalogue.Catalogue",
    # An abstract class has a tag only so that `RENAMED_ATTRIBUTES` can refer to it.
    "base/method": "tastemap.methods.base.Method",
    "base/user_knn": "tastemap.methods.knn.user_knn.UserKnn",
    "base/embedding": "tastemap.methods.embeddings.base.Embedding",
    "population": "tastemap.methods.population.Population",
    "biases": "tastemap.methods.biases.Biases",
    "biases/clicks": "tastemap.methods.biases.ClickBiases",
    "cluster_stats": "tastemap.methods.clustered.cluster_stats.ClusterStats",
    "clusters/kmeans": "tastemap.methods.clustered.partitions.KMeans",
    "clusters/rectangles": "tastemap.methods.clustered.partitions.Rectangles",
    "ease/by_blocks": "tastemap.methods.item_item.ease_blocks.BlockSolution",
    "ease/by_items": "tastemap.methods.item_item.ease_exact.PrimalSolution",
    "ease/by_users": "tastemap.methods.item_item.ease_exact.DualSolution",
    "atlas/posterior": "tastemap.methods.atlas.posterior.Posterior",
    "atlas/item_prior": "tastemap.methods.atlas.cold_start.ItemPrior",
    "atlas/lists": "tastemap.methods.atlas.lists.model.ListModel",
    "atlas/graph": "tastemap.methods.atlas.lists.graph.ItemGraph",
    "atlas/activity": "tastemap.methods.atlas.lists.activity.Activity",
    "atlas/content": "tastemap.methods.atlas.lists.content.Content",
    "atlas/ranker": "tastemap.methods.atlas.lists.reranker.Reranker",
    "atlas/transitions": "tastemap.methods.atlas.lists.order.Transitions",
    "atlas/temporal": "tastemap.methods.atlas.temporal.TemporalEffects",
    "manifold/conformal": "tastemap.manifold.conformal.ConformalEigenmaps",
    "manifold/diffusion": "tastemap.manifold.spectral.DiffusionMap",
    "manifold/isomap": "tastemap.manifold.isomap.Isomap",
    "manifold/isomap_adaptive": "tastemap.manifold.repairs.AdaptiveIsomap",
    "manifold/isomap_landmark": "tastemap.manifold.isomap.LandmarkIsomap",
    "manifold/isomap_pruned": "tastemap.manifold.repairs.PrunedIsomap",
    "manifold/isomap_robust": "tastemap.manifold.repairs.RobustIsomap",
    "manifold/isomap_torn": "tastemap.manifold.repairs.TornIsomap",
    "manifold/kernel_pca": "tastemap.manifold.kernels.KernelPCA",
    "manifold/laplacian": "tastemap.manifold.spectral.LaplacianEigenmaps",
    "manifold/lle": "tastemap.manifold.lle.LocallyLinearEmbedding",
    "manifold/ltsa": "tastemap.manifold.ltsa.LTSA",
    "manifold/mds": "tastemap.manifold.kernels.ClassicalMDS",
    "manifold/pca": "tastemap.manifold.linear.PCA",
    "manifold/scaling": "tastemap.manifold.scaling.Scaling",
    "manifold/umap": "tastemap.manifold.umap.UMAP",
} | {f"method/{name}": spec.path for name, spec in METHODS.items()}
TAGS = {path: tag for tag, path in CLASSES.items()}


def has_tag(cls: type) -> bool:
    return f"{cls.__module__}.{cls.__qualname__}" in TAGS


def get_inherited_tags(cls: type) -> list[str]:
    """Return the tags of `cls` and its base classes, in method resolution order."""
    return [get_tag(base) for base in cls.__mro__ if has_tag(base)]


def get_tag(cls: type) -> str:
    path = f"{cls.__module__}.{cls.__qualname__}"
    if path not in TAGS:
        raise TypeError(f"Cannot save a {path}: it has no entry in CLASSES.")
    return TAGS[path]


def get_class(tag: str) -> Any:
    """Only the classes in `CLASSES` can be resolved, so an archive cannot import other code."""
    module, _, name = CLASSES[tag].rpartition(".")
    return getattr(import_module(module), name)
