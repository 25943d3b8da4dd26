"""Candidate scores from features: fixed linear weights plus a small trained network."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Bools, Floats
from tastemap.methods.atlas.lists.features import COMMON_FEATURES, FEATURES

HIDDEN_UNITS = 32
BATCH_SIZE = 48
EPOCHS = 8
MIN_STEPS = 100
MAX_STEPS = 2_000
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
SAMPLED_CANDIDATES = 80
SAMPLING_TEMPERATURE = 2
EXCLUDED = np.float32(-1e4)


@dataclass(frozen=True, eq=False)
class Examples:
    """Training lists: each user's candidates, with positive targets for the held-out likes."""

    features: Floats
    """Shape (users, features, candidates)."""
    log_weights: Floats
    """The log of the number of candidates that each stands for. It is `EXCLUDED` for padding."""
    targets: Floats

    def sample_candidates(self, logits: Floats, rng: np.random.Generator) -> Examples:
        """Keep `SAMPLED_CANDIDATES` of each list, favouring the targets and high `logits`.

        With priority sampling (Duffield and others 2007), the weights keep the softmax's
        denominator unbiased.
        """
        if logits.shape[1] <= SAMPLED_CANDIDATES:
            return self
        weights = apply_softmax((logits + self.log_weights) / SAMPLING_TEMPERATURE)
        weights += self.targets > 0
        priorities = weights / (1 - rng.random(weights.shape, np.float32))
        order = np.argsort(-priorities, axis=1)
        threshold = np.take_along_axis(priorities, order[:, SAMPLED_CANDIDATES, None], axis=1)
        cells = np.arange(len(order))[:, None], order[:, :SAMPLED_CANDIDATES]
        multipliers = np.maximum(threshold / weights[cells], 1)
        return Examples(
            np.ascontiguousarray(self.features[cells[0], :, cells[1]].mT),
            self.log_weights[cells] + np.log(multipliers),
            self.targets[cells] * multipliers,
        )


@dataclass(frozen=True, eq=False)
class TrainingData:
    window: Examples | None = None
    next_event: Examples | None = None
    source: str = ""
    """The kind of inner split, for the note `list_weights`."""


@dataclass(frozen=True, eq=False)
class Reranker:
    """logit(x) = x·linear + relu(x hidden + bias)·output."""

    linear: Floats
    hidden: Floats
    bias: Floats
    output: Floats

    @classmethod
    def from_linear(cls, linear: Floats) -> Reranker:
        no_units = np.zeros((len(linear), 0), np.float32)
        return cls(linear, no_units, no_units[0], no_units[0])

    @classmethod
    def create_fixed(cls, is_next: bool, ablated_signals: Collection[str] = ()) -> Reranker:
        weights = [
            (feature.weight + is_next * feature.next_weight)
            * (feature.signal not in ablated_signals)
            for feature in (FEATURES if is_next else COMMON_FEATURES)
        ]
        return cls.from_linear(np.array(weights, np.float32))

    def compute_logits(self, features: Floats) -> Floats:
        features = features[:, : len(self.linear)]
        return np.asarray(self.linear @ features + self.output @ self.compute_activations(features))

    def compute_activations(self, features: Floats) -> Floats:
        """Return shape (users, hidden units, candidates)."""
        activations: Floats = self.hidden.T @ features
        activations += self.bias[:, None]
        return np.maximum(activations, 0, out=activations)

    def fit_correction(
        self, examples: Examples, feature_mask: Bools, rng: np.random.Generator
    ) -> Reranker:
        """Add a network on the features in `feature_mask` that minimises softmax cross-entropy."""
        offsets = self.compute_logits(examples.features) + examples.log_weights
        sample = examples.features[rng.permutation(len(offsets))[:500]]
        mean = sample.mean(axis=2).mean(axis=0)
        sample -= mean[:, None]
        std = np.sqrt(np.vecdot(sample, sample).mean(axis=0) / sample.shape[2])
        feature_mask = feature_mask & (std > 1e-3)
        mean = mean[feature_mask]
        std = std[feature_mask]
        features = examples.features.compress(feature_mask, axis=1)
        features -= mean[:, None]
        features /= std[:, None]
        targets = examples.targets / examples.targets.sum(axis=1).mean()
        network = _train_adamw(features, offsets, targets, rng)

        # Fold the standardisation into the weights.
        linear = self.linear.copy()
        linear[feature_mask] += network.linear / std
        hidden = np.zeros((len(feature_mask), HIDDEN_UNITS), np.float32)
        hidden[feature_mask] = network.hidden / std[:, None]
        return Reranker(linear, hidden, network.bias - mean @ hidden[feature_mask], network.output)


def apply_softmax(logits: Floats) -> Floats:
    """Normalise each row. Logits are clipped so that no probability underflows to zero."""
    weights = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _train_adamw(
    features: Floats, offsets: Floats, targets: Floats, rng: np.random.Generator
) -> Reranker:
    example_count, width = features.shape[:2]
    parameters: list[Floats] = [
        np.zeros(width, np.float32),
        rng.standard_normal((width, HIDDEN_UNITS), np.float32) / (2 * max(width, 1) ** 0.5),
        np.zeros(HIDDEN_UNITS, np.float32),
        rng.standard_normal(HIDDEN_UNITS, np.float32) / 20,
    ]
    network = Reranker(*parameters)
    moments = [np.zeros((2, *parameter.shape), np.float32) for parameter in parameters]
    step_count = min(max(EPOCHS * example_count // BATCH_SIZE, MIN_STEPS), MAX_STEPS)
    for step in range(1, step_count + 1):
        batch = rng.integers(example_count, size=BATCH_SIZE)
        gradients = _compute_gradients(network, features[batch], offsets[batch], targets[batch])
        rate = LEARNING_RATE * min(1, 2 * (1 - step / step_count) + 0.01)
        for parameter, (mean, square), gradient in zip(parameters, moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            parameter -= rate * (change + WEIGHT_DECAY * parameter)
    return network


def _compute_gradients(
    network: Reranker, features: Floats, offsets: Floats, targets: Floats
) -> list[Floats]:
    """Return the gradients in the order of `Reranker`'s fields. Overwrites `features`."""
    activations = network.compute_activations(features)
    logits = offsets + network.linear @ features + network.output @ activations
    errors = (apply_softmax(logits) * targets.sum(axis=1, keepdims=True) - targets) / BATCH_SIZE
    linear = np.matvec(features, errors)
    output = np.matvec(activations, errors)
    is_active = np.greater(activations, 0, out=activations)
    features *= errors[:, None]
    hidden = features @ is_active.mT * network.output
    bias = np.matvec(is_active, errors) * network.output
    return [gradient.sum(axis=0) for gradient in (linear, hidden, bias, output)]
