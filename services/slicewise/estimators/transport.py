"""A scikit-learn transformer whose samples are points."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from slicewise.core.errors import InputError, check_choice, warn_if_unconverged
from slicewise.learning.adaptation import adapt
from slicewise.learning.adaptation_model import AdaptationModel
from slicewise.plans.api import PlanProblem
from slicewise.sliced.options import DEFAULT_SPACE, SlicedOptions, document_shared_options
from slicewise.spaces import Space, as_space
from slicewise.validation.arrays import Array, check_unmasked
from slicewise.validation.data_frames import FrameAlignment
from slicewise.validation.measures import MeasureInput


@document_shared_options
class TransportTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Map points from the distribution of `X` to that of `target`, by optimal transport at p = 2.

    Args:
        target: A sample of the target distribution, of shape (m, *point_shape).
        method: With "certified", each point of `fit` maps to its barycentric image under
            `slicewise.plan`, and a new point moves as its 8 nearest ones do. "linear" is the
            affine map of `slicewise.adapt`, which is smoother and faster.
        tolerance: The relative gap of the certified plan; 0.01 by default.

    Attributes:
        model_: The fitted `slicewise.AdaptationModel`.

    Examples:
        >>> from slicewise.estimators import TransportTransformer
        >>> transformer = TransportTransformer([[20, 5], [10, 5]]).fit([[0, 0], [1, 0]])
        >>> transformer.transform([[0, 0], [1, 0], [0.5, 1]]).round(3).tolist()
        [[10.0, 5.0], [20.0, 5.0], [15.0, 6.0]]
    """

    def __init__(
        self,
        target: Array | None = None,
        *,
        method: str = "certified",
        space: Space | str = DEFAULT_SPACE,
        tolerance: float | None = None,
    ) -> None:
        self.target = target
        self.method = method
        self.space = space
        self.tolerance = tolerance

    def _validate_points(self, X: Any, *, reset: bool) -> Any:
        check_unmasked(X, "X")
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], allow_nd=True)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map.

        Args:
            X: A sample of the source distribution, of shape (n, *point_shape).
            y: Ignored.

        Returns:
            The fitted transformer.

        Raises:
            InputError: If a parameter or a point is invalid.
        """
        check_choice("method", self.method, ("certified", "linear"))
        if self.target is None:
            raise InputError("target", "is None; pass a sample of the target distribution")
        self._validate_points(X, reset=True)
        space = as_space(self.space)
        alignment = FrameAlignment(space)
        source, target = (
            alignment.align_points(X, "X"),
            alignment.align_points(self.target, "target"),
        )
        # Aligning puts latitude before longitude, which `transform` must undo.
        order = np.arange(self.n_features_in_)
        if hasattr(self, "feature_names_in_"):
            order = np.array(alignment.find_order(self.feature_names_in_.tolist(), "X"))
        self._column_order = order
        if self.method == "linear":
            self.model_ = adapt(source, target, method="linear", space=space, n_projections=1).model
        else:
            self.model_ = self._fit_plan(source, target, space)
        return self

    def _fit_plan(self, source: Array, target: Array, space: Space) -> AdaptationModel:
        inputs = MeasureInput(source, None, "X", ""), MeasureInput(target, None, "target", "")
        options = SlicedOptions(space=space, precision="float64")
        problem = PlanProblem(*inputs, options, "certified", self.tolerance)
        x, plan = problem.estimator.x.points.double(), warn_if_unconverged(problem.solve(), None)
        # Without a step, the model has only the translation between the means.
        recentering = adapt(x, target, steps=0, space=space, n_projections=1)
        model = recentering.model
        anchors, images = (
            space.log_to_frame(model.base_point, points.view_as(x))[0]
            for points in (recentering.points, plan.map_points())
        )
        return replace(model, anchors=anchors, displacements=images - anchors)

    def transform(self, X: Any) -> np.ndarray:
        """Map points.

        Args:
            X: Points of the source distribution, of shape (k, *point_shape).

        Returns:
            Their images, with the shape of `X`.

        Raises:
            InputError: If a point is invalid.
        """
        check_is_fitted(self)
        points = torch.tensor(self._validate_points(X, reset=False)[:, self._column_order])
        return self.model_.transform(points).numpy(force=True)[:, self._column_order.argsort()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
