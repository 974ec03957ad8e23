"""The distance operations and the training loss."""

from slicewise.distances.certified import CertifiedEstimator
from slicewise.distances.pairs import PairsProblem
from slicewise.distances.problems import DistanceMatrixProblem, DistanceProblem

__all__ = ["CertifiedEstimator", "DistanceMatrixProblem", "DistanceProblem", "PairsProblem"]
