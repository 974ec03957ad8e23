"""scikit-learn estimators. They require the `sklearn` extra.

For `SlicedEmbedding` and `SlicedKNeighborsClassifier`, `X` holds M measures, in one of these
formats:

- a list of point clouds of shapes (n_i, d), each of which may also be a mapping
  `{"points": ..., "weights": ...}`;
- an array of shape (M, n, d);
- a table of shape (M, n). Each row is a histogram on `support` or, if `support` is None, a sample
  of n points on a line.
"""

from slicewise.estimators.measures import SlicedEmbedding, SlicedKNeighborsClassifier
from slicewise.estimators.transport import TransportTransformer

__all__ = ["SlicedEmbedding", "SlicedKNeighborsClassifier", "TransportTransformer"]
