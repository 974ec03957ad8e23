"""The two-sample tests that teams use for drift. Each returns a p-value."""

import numpy as np
import torch
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

_PERMUTATION_COUNT = 199
_KERNEL_BLOCK = 512


def run_ks_test(reference: np.ndarray, batch: np.ndarray) -> float:
    """Kolmogorov-Smirnov on each column, with the Bonferroni correction."""
    p_values = stats.ks_2samp(reference, batch, method="asymp").pvalue
    return min(1.0, float(p_values.min()) * len(p_values))


def run_mmd_test(reference: np.ndarray, batch: np.ndarray) -> float:
    """A Gaussian kernel on standardized columns, with the median distance as its bandwidth.

    All permutations share each block of the kernel matrix, in one float32 matrix product.
    """
    points, rng = np.concatenate([reference, batch]), np.random.default_rng(0)
    points = torch.from_numpy((points - points.mean(0)) / (points.std(0) + 1e-12)).float()
    points /= torch.pdist(points[rng.permutation(len(points))[:1000]]).median()
    signs = np.repeat([1 / len(reference), -1 / len(batch)], [len(reference), len(batch)])
    splits = [signs] + [rng.permutation(signs) for _ in range(_PERMUTATION_COUNT)]
    splits = torch.from_numpy(np.array(splits, np.float32).T)
    norms, statistics = points.square().sum(1), torch.zeros(splits.shape[1])
    for start in range(0, len(points), _KERNEL_BLOCK):
        rows = slice(start, start + _KERNEL_BLOCK)
        kernel = torch.addmm(-norms, points[rows], points.T, alpha=2).sub_(norms[rows, None]).exp_()
        statistics += (kernel @ splits * splits[rows]).sum(0)
    return float((statistics >= statistics[0]).float().mean())


def run_classifier_test(reference: np.ndarray, batch: np.ndarray) -> float:
    """A random forest learns on half of the rows. Its scores on the others get a rank test."""
    training_sets = reference[::2], batch[::2]
    labels = np.repeat([0, 1], list(map(len, training_sets)))
    forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0)
    forest.fit(np.concatenate(training_sets), labels)
    scores = (forest.predict_proba(sample[1::2])[:, 1] for sample in (batch, reference))
    return float(stats.mannwhitneyu(*scores, alternative="greater").pvalue)


BASELINES = {"KS": run_ks_test, "MMD": run_mmd_test, "classifier": run_classifier_test}
