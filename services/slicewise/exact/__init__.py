"""Unsliced optimal transport, solved exactly."""

from slicewise.exact.certified import CertifiedState, estimate_solver_seconds
from slicewise.exact.certified_pair import MAX_WORK_SECONDS, CertifiedPair

__all__ = ["MAX_WORK_SECONDS", "CertifiedPair", "CertifiedState", "estimate_solver_seconds"]
