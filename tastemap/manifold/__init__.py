"""Geometry on plain arrays, dense or CSR, as scikit-learn transformers."""

from typing import TYPE_CHECKING

from tastemap._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from tastemap.manifold.alignment import align
    from tastemap.manifold.conformal import ConformalEigenmaps
    from tastemap.manifold.isomap import Isomap, LandmarkIsomap
    from tastemap.manifold.kernels import ClassicalMDS, KernelPCA
    from tastemap.manifold.linear import PCA
    from tastemap.manifold.lle import LocallyLinearEmbedding
    from tastemap.manifold.ltsa import LTSA
    from tastemap.manifold.neighbors import nearest
    from tastemap.manifold.repairs import AdaptiveIsomap, PrunedIsomap, RobustIsomap, TornIsomap
    from tastemap.manifold.spectral import DiffusionMap, LaplacianEigenmaps
    from tastemap.manifold.umap import UMAP

__all__ = [
    "LTSA",
    "PCA",
    "UMAP",
    "AdaptiveIsomap",
    "ClassicalMDS",
    "ConformalEigenmaps",
    "DiffusionMap",
    "Isomap",
    "KernelPCA",
    "LandmarkIsomap",
    "LaplacianEigenmaps",
    "LocallyLinearEmbedding",
    "PrunedIsomap",
    "RobustIsomap",
    "TornIsomap",
    "align",
    "nearest",
]
__getattr__ = lazy_exports(
    __name__,
    AdaptiveIsomap="repairs",
    ClassicalMDS="kernels",
    ConformalEigenmaps="conformal",
    DiffusionMap="spectral",
    Isomap="isomap",
    KernelPCA="kernels",
    LTSA="ltsa",
    LandmarkIsomap="isomap",
    LaplacianEigenmaps="spectral",
    LocallyLinearEmbedding="lle",
    PCA="linear",
    PrunedIsomap="repairs",
    RobustIsomap="repairs",
    TornIsomap="repairs",
    UMAP="umap",
    align="alignment",
    nearest="neighbors",
)
