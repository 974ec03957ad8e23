"""scikit-learn estimators whose samples are measures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_consistent_length, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from slicewise.core.errors import InputError, check_choice, check_integer
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distances.api import compute_distance_matrix
from slicewise.distances.problems import DistanceMatrix
from slicewise.sliced.embedding import embed
from slicewise.sliced.options import (
    DEFAULT_N_PROJECTIONS,
    DEFAULT_P,
    DEFAULT_SAMPLING,
    DEFAULT_SEED,
    DEFAULT_SPACE,
    SlicedOptions,
    document_shared_options,
)
from slicewise.spaces import Sampling, Space, as_space
from slicewise.validation.arrays import Array, as_numpy, check_unmasked
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import SharedSupport

_MAX_BATCH_ENTRIES = 4_000_000  # of one distance matrix


class _MeasureEstimator(BaseEstimator):  # type: ignore[misc]
    space: Space | str
    support: Array | None

    def _validate_samples(self, X: Any, *, reset: bool) -> Any:
        """Return a list of measures, or a table that scikit-learn has validated."""
        if hasattr(X, "iloc") and X.ndim == 1:  # a Series of point clouds
            return self._validate_samples(list(X), reset=reset)
        is_sequence = isinstance(X, list | tuple) or getattr(X, "shape", ())[1:] == ()
        if is_sequence and np.iterable(X) and self.support is None:
            first = next(iter(X), 0)
            if isinstance(first, Mapping) or np.ndim(first):
                return self._align_measures(X, reset=reset)
        elif len(getattr(X, "shape", ())) > 2:
            return list(X)
        check_unmasked(X, "X")
        dtypes = [np.float64, np.float32]
        table = validate_data(self, X, reset=reset, dtype=dtypes, accept_sparse="csr")
        return as_numpy(table, "X") if issparse(table) else table

    def _align_measures(self, measures: Any, *, reset: bool) -> list[Any]:
        """Align data frames with each other and, unless `reset`, with those passed to `fit`."""
        orders = () if reset else getattr(self, "column_orders_", ())
        alignment, aligned = FrameAlignment(self.space, orders), []
        for index, measure in enumerate(measures):
            fields = measure if isinstance(measure, Mapping) else {"points": measure}
            points = alignment.align_points(fields["points"], f"X[{index}]")
            aligned.append({**fields, "points": points} if fields is measure else points)
        if reset:
            self.column_orders_ = alignment.orders
        return aligned

    def _split_points_and_weights(self, samples: Any) -> tuple[Any, Any]:
        if self.support is not None:
            return SharedSupport(self.support, samples), None
        measures = [item if isinstance(item, Mapping) else {"points": item} for item in samples]
        return [item["points"] for item in measures], [item.get("weights") for item in measures]

    def _get_options(self, *excluded: str) -> dict[str, Any]:
        """Return the parameters that are keyword options of the library's function."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        return {name: parameters[name] for name in parameters.keys() - {"support", *excluded}}


@document_shared_options
class SlicedEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _MeasureEstimator):  # type: ignore[misc]
    """Transform measures into feature vectors φ, with ‖φ(μ) − φ(ν)‖ ≈ SW_2(μ, ν).

    `slicewise.embed` defines the features. Any scikit-learn model can follow in a pipeline.

    Args:
        support: The points of the histograms' bins, of shape (n, d) or (n,), if each row of `X` is
            a histogram.
        n_quantiles: The number of features for each direction, at least 1.

    Attributes:
        point_shape_: The shape of one point in the data passed to `fit`.

    Examples:
        >>> from slicewise.estimators import SlicedEmbedding
        >>> clouds = [[[0, 0], [1, 2]], [[4, 4], [5, 1], [2, 6]]]
        >>> SlicedEmbedding(n_projections=4, n_quantiles=3).fit_transform(clouds).shape
        (2, 12)
    """

    def __init__(
        self,
        *,
        space: Space | str = DEFAULT_SPACE,
        support: Array | None = None,
        n_projections: int = 64,
        n_quantiles: int = 16,
        seed: int = DEFAULT_SEED,
        sampling: Sampling = DEFAULT_SAMPLING,
    ) -> None:
        self.space = space
        self.support = support
        self.n_projections = n_projections
        self.n_quantiles = n_quantiles
        self.seed = seed
        self.sampling = sampling

    def fit(self, X: Any, y: Any = None) -> Self:
        """Record the shape of the points. The features do not depend on the training data.

        Args:
            X: M measures, as a list, an array of shape (M, n, d) or a table of shape (M, n).
            y: Ignored.

        Returns:
            The fitted transformer.

        Raises:
            InputError: If a parameter or the first measure is invalid.
        """
        first_sample = self._validate_samples(X, reset=True)[:1]
        self._n_features_out = self._compute_features(first_sample).shape[1]
        self.point_shape_ = self._get_point_shape(first_sample)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the features of each measure.

        Args:
            X: M measures, in the same format as for `fit`.

        Returns:
            An array of shape (M, n_projections · n_quantiles), or (M, n_quantiles) for data on a
                line or a circle.

        Raises:
            InputError: If a measure is invalid, or its points do not have `point_shape_`.
        """
        check_is_fitted(self)
        samples = self._validate_samples(X, reset=False)
        if (shape := self._get_point_shape(samples)) != self.point_shape_:
            message = f"has points of shape {shape}, but fit received shape {self.point_shape_}"
            raise InputError("X", f"{message}; use the same columns")
        return self._compute_features(samples)

    def _get_point_shape(self, samples: Any) -> tuple[int, ...]:
        points = self.support
        if points is None:
            points = self._split_points_and_weights(samples[:1])[0][0]
        return tuple(np.shape(points)[1:]) or (1,)

    def _compute_features(self, samples: Any) -> np.ndarray:
        clouds, weights = self._split_points_and_weights(samples)
        return embed(clouds, x_weights=weights, **self._get_options()).features.numpy(force=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@document_shared_options
class SlicedKNeighborsClassifier(ClassifierMixin, _MeasureEstimator):  # type: ignore[misc]
    """Classify a measure by a vote of the k training measures with the smallest SW_p to it.

    The distances are those of `slicewise.distance_matrix`, along the directions of
    `slicewise.draw_directions`.

    Args:
        n_neighbors: The number of neighbors k, at least 1.
        weights: "uniform" for equal votes, or "distance" to weight each vote by 1 / distance.
        support: The points of the histograms' bins, of shape (n, d) or (n,), if each row of `X` is
            a histogram.
        unbalanced: Options for unbalanced transport. If its `rho` is None, `fit` chooses it, so
            that a prediction does not depend on the other measures in its batch.

    Attributes:
        classes_: The distinct class labels, in sorted order.

    Examples:
        >>> from slicewise.estimators import SlicedKNeighborsClassifier
        >>> samples, labels = [[-1, 0, 1], [-2, 2], [-9, 0, 9], [-8, 8]], ["a", "a", "b", "b"]
        >>> classifier = SlicedKNeighborsClassifier(n_neighbors=1).fit(samples, labels)
        >>> classifier.predict([[-1, 1], [-7, 7]]).tolist()
        ['a', 'b']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        space: Space | str = DEFAULT_SPACE,
        support: Array | None = None,
        p: float = DEFAULT_P,
        n_projections: int = DEFAULT_N_PROJECTIONS,
        seed: int = DEFAULT_SEED,
        sampling: Sampling = DEFAULT_SAMPLING,
        unbalanced: Unbalanced | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.space = space
        self.support = support
        self.p = p
        self.n_projections = n_projections
        self.seed = seed
        self.sampling = sampling
        self.unbalanced = unbalanced

    def fit(self, X: Any, y: Any) -> Self:
        """Validate and store the training measures.

        Args:
            X: M measures, as a list, an array of shape (M, n, d) or a table of shape (M, n).
            y: The class labels, of shape (M,).

        Returns:
            The fitted classifier.

        Raises:
            InputError: If a parameter or a measure is invalid.
            ValueError: If `y` does not hold one class label for each measure.
        """
        check_integer("n_neighbors", self.n_neighbors, 1)
        check_choice("weights", self.weights, ("uniform", "distance"))
        y = validate_data(self, y=y)
        self.measures_ = self._validate_samples(X, reset=True)
        check_consistent_length(self.measures_, y)
        check_classification_targets(y)
        self.classes_, self.codes_ = np.unique(y, return_inverse=True)
        self.unbalanced_ = self.unbalanced
        rho = self._compute_distances(self.measures_[:1]).rho  # this also validates every measure
        self.unbalanced_ = self.unbalanced and replace(self.unbalanced, rho=rho)
        return self

    def _compute_distances(self, queries: Any) -> DistanceMatrix:
        xs, x_weights = self._split_points_and_weights(queries)
        ys, y_weights = self._split_points_and_weights(self.measures_)
        values = self._get_options("n_neighbors", "weights", "space", "unbalanced")
        options = SlicedOptions(space=as_space(self.space), unbalanced=self.unbalanced_, **values)
        # With importance sampling, a prediction would depend on the other measures in its batch.
        return compute_distance_matrix(
            xs, ys, x_weights, y_weights, options, importance_sampling=False
        )

    def kneighbors(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest training measures.

        Args:
            X: Q measures, in the same format as for `fit`.

        Returns:
            The distances in ascending order, and the indices of the training measures. Both have
                shape (Q, n_neighbors).

        Raises:
            InputError: If a measure is invalid.
        """
        check_is_fitted(self)
        queries, distances, indices = self._validate_samples(X, reset=False), [], []
        for batch in gen_batches(len(queries), 1 + _MAX_BATCH_ENTRIES // len(self.codes_)):
            matrix = self._compute_distances(queries[batch]).distances.numpy(force=True)
            indices.append(matrix.argsort(1, kind="stable")[:, : self.n_neighbors].copy())
            distances.append(np.take_along_axis(matrix, indices[-1], 1))
        return np.concatenate(distances), np.concatenate(indices)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute each class's fraction of the vote.

        Args:
            X: Q measures, in the same format as for `fit`.

        Returns:
            An array of shape (Q, number of classes), with columns in the order of `classes_`.

        Raises:
            InputError: If a measure is invalid.
        """
        distances, indices = self.kneighbors(X)
        votes = np.ones(distances.shape)
        if self.weights == "distance":  # relative to the smallest distance, which may be 0
            np.divide(distances[:, :1], distances, out=votes, where=distances > 0)
        scores = np.zeros((len(votes), len(self.classes_)))
        np.add.at(scores, (np.arange(len(votes))[:, None], self.codes_[indices]), votes)
        return np.asarray(scores / scores.sum(1, keepdims=True))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the largest vote.

        Args:
            X: Q measures, in the same format as for `fit`.

        Returns:
            The class labels, of shape (Q,).

        Raises:
            InputError: If a measure is invalid.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[class_indices])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = True
        # A row is an unordered sample, but scikit-learn's test data depends on the column order.
        tags.classifier_tags.poor_score = True
        return tags
