"""Classical scaling of a landmark kernel, and its Nystrom extension to other points."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import CannotFit
from tastemap.manifold.eigen import find_top_eigenpairs

EXACT_POINTS = 10_000
"""Up to this point count, every point is a landmark."""
LANDMARKS = 1_000
"""The default landmark count above `EXACT_POINTS`."""


def choose_landmarks(size: int, requested_count: int | None, seed: int) -> Ints:
    count = requested_count or (size if size <= EXACT_POINTS else LANDMARKS)
    return sample_rows(size, min(count, EXACT_POINTS), seed)


def sample_rows(size: int, count: int, seed: int) -> Ints:
    """Return at most `count` sorted row indices, sampled without replacement."""
    return np.sort(np.random.default_rng(seed).permutation(size)[:count])


class Scaling:
    """The principal axes of `kernel`, which is centred in place. Axes with no variance are zero."""

    def __init__(self, kernel: Floats, n_components: int, start: Floats | None = None) -> None:
        self.means = kernel.mean(axis=1).astype(np.float64)
        tolerance = 8 * np.finfo(kernel.dtype).eps * np.abs(self.means).sum()
        offsets = (self.means - self.means.mean() / 2).astype(kernel.dtype)
        kernel -= offsets
        kernel -= offsets[:, None]
        if not kernel.diagonal().max() > tolerance / len(kernel):
            raise CannotFit("The points have no variance.")
        values, vectors = find_top_eigenpairs(kernel, n_components, start)
        self.eigenvalues = np.where(values > tolerance, values, 0)
        self.coordinates = (vectors - vectors.mean(axis=0)) * np.sqrt(self.eigenvalues)
        self.projection = self.coordinates / np.maximum(values, tolerance)

    def project_kernel(self, kernel: Floats) -> Floats:
        """Return coordinates from each point's kernel values with the landmarks."""
        return np.asarray((kernel - self.means) @ self.projection)

    def scale_axes(self, factors: Floats) -> None:
        self.coordinates = self.coordinates * factors
        self.projection = self.projection * factors
        self.eigenvalues = self.eigenvalues * factors**2
