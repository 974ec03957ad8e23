"""Reproduces the thesis's applications, with default options unless a row states otherwise.

    python -m benchmarks.learning --data DATA [--only NAME]

DATA contains eeg_bci_iv_2a/subject09.npz (C. Brunner et al., 2008; covariances by A. Barachant),
population_pyramids (UN), earth (NOAA, Dartmouth Flood Observatory and NASA, gathered by E. Mathieu
and M. Nickel) and mnist_5k.npz (Y. LeCun, C. Cortes and C. Burges). Images are written to the
current directory.
"""

from functools import partial
from pathlib import Path

import numpy as np
import ot
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import wishart
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score

import slicewise as sw
from benchmarks.shapes import load_population_pyramids
from benchmarks.tables import Rows, format_duration, run_tables
from benchmarks.timing import run_and_time
from slicewise.learning import adaptation
from slicewise_service.plots.models import plot_images

#: Test negative log-likelihood for each data set, from Table 6.1 of the thesis.
THESIS_TEST_NLL = {"quakes_all": 0.84, "flood": 1.26, "fire": 0.23}


def compute_log_features(matrices: np.ndarray | torch.Tensor) -> np.ndarray:
    return sw.SPD().compute_features(torch.as_tensor(matrices)).numpy()


def split_indices(row_count: int, train_fraction: float) -> list[np.ndarray]:
    """Return the indices of a random training set and test set."""
    order = np.random.default_rng(0).permutation(row_count)
    return np.split(order, [int(train_fraction * row_count)])


def format_mean_and_std(accuracies: list[float]) -> str:
    return f"{np.mean(accuracies):.1%} ± {np.std(accuracies):.1%}"


def compute_matrix_logarithm(matrices: torch.Tensor) -> torch.Tensor:
    eigenvalues, eigenvectors = torch.linalg.eigh(matrices)
    return (eigenvectors * eigenvalues.log()[:, None]) @ eigenvectors.mT


def run_pot_adaptation(x: np.ndarray, y: np.ndarray, steps: int, *, in_log_domain: bool) -> None:
    """Run gradient descent with the same step count, directions and precision as `sw.adapt`.

    It updates the matrices, or their logarithms if `in_log_domain`.
    """
    directions = sw.draw_directions(
        x.shape[1], space="spd", n_projections=adaptation.DEFAULT_ADAPTATION_N_PROJECTIONS
    ).float()
    target = compute_matrix_logarithm(torch.tensor(y).float()).flatten(1)
    points = torch.tensor(x).float()
    if in_log_domain:
        points = compute_matrix_logarithm(points)
    for _ in range(steps):
        points.requires_grad_()
        logarithms = points if in_log_domain else compute_matrix_logarithm(points)
        distance = ot.sliced_wasserstein_distance(
            logarithms.flatten(1), target, projections=directions.flatten(1).T
        )
        gradient, points = torch.autograd.grad(distance**2, points)[0], points.detach()
        if in_log_domain:
            points = points - 1000 * gradient
        else:  # the affine-invariant exponential map
            points = points @ torch.linalg.matrix_exp(-1000 * gradient @ points)
            points = (points + points.mT) / 2


def measure_adaptation(data_directory: Path) -> Rows:
    dataset = np.load(data_directory / "eeg_bci_iv_2a/subject09.npz")
    (x, y), (x_labels, y_labels) = (
        [dataset[key][dataset["session"] == session] for session in (0, 1)]
        for key in ("covs", "labels")
    )
    adapt = partial(sw.adapt, x, y, space="spd")

    def compute_accuracy(points: np.ndarray | torch.Tensor) -> float:
        classifier = LogisticRegression(max_iter=1000).fit(compute_log_features(points), x_labels)
        return classifier.score(compute_log_features(y), y_labels)

    yield "No adaptation", {"Accuracy": f"{compute_accuracy(x):.1%}", "Time": ""}
    for label, options in {
        "Re-centring": {"steps": 0},
        "Particles": {},
        "Transformation": {"method": "transform"},
    }.items():
        runs = [run_and_time(partial(adapt, seed=seed, **options)) for seed in range(5)]
        results, durations = zip(*runs, strict=True)
        accuracy = format_mean_and_std([compute_accuracy(result.points) for result in results])
        yield label, {"Accuracy": accuracy, "Time": format_duration(np.median(durations))}
    for steps in (adaptation.DEFAULT_ADAPTATION_STEPS, 10 * adaptation.DEFAULT_ADAPTATION_STEPS):
        pot_call = partial(run_pot_adaptation, x, y, steps)
        calls = {
            "slicewise, without re-centring": partial(adapt, recenter=False, steps=steps),
            "autograd and POT": partial(pot_call, in_log_domain=False),
            "autograd and POT, on logarithms": partial(pot_call, in_log_domain=True),
        }
        for label, call in calls.items():
            _, seconds = run_and_time(call, 3 if steps < 100 else 1)
            yield f"{steps} steps: {label}", {"Accuracy": "", "Time": format_duration(seconds)}


def build_regression_row(
    r2: float, features: np.ndarray, targets: np.ndarray, split: list[np.ndarray], seconds: float
) -> dict[str, float | str]:
    """Compare `r2` with a baseline: ridge regression on `features`."""
    train, test = split
    ridge = RidgeCV(np.logspace(-8, 2, 21)).fit(features[train], targets[train])
    return {
        "Test R²": r2,
        "Ridge on the mean, or on the bins": ridge.score(features[test], targets[test]),
        "Time": format_duration(seconds),
    }


def measure_regression(data_directory: Path) -> Rows:
    """Run two distribution regressions.

    The first predicts the fraction of a population aged 65 or more from the histogram of ages under
    50. The second predicts a simulated age from the variation over time of the covariances in two
    of three frequency bands, which has little effect on their mean.
    """
    _, counts = load_population_pyramids(data_directory)
    histograms = counts[:, :50] / counts[:, :50].sum(1, keepdims=True)
    targets = counts[:, 65:].sum(1) / counts.sum(1)
    train, test = split = split_indices(len(targets), 0.7)
    x_train, x_test = (sw.SharedSupport(np.arange(50), histograms[rows]) for rows in split)
    result, seconds = run_and_time(partial(sw.regress, x_train, targets[train]))
    r2 = r2_score(targets[test], result.model.predict(x_test))
    yield "Pyramids", build_regression_row(r2, histograms, targets, split, seconds)

    rng = np.random.default_rng(0)
    ages, bands = rng.uniform(20, 80, 200), []
    for effect in (1, 0.5, 0):
        gains = np.exp(rng.normal(size=(200, 100, 8)) * (0.1 + effect * ages / 300)[:, None, None])
        gains *= np.exp(0.1 * rng.normal(size=(200, 1, 8)))
        noise = wishart(60, np.eye(8) / 60).rvs((200, 100), rng)
        bands.append(gains[..., None] * noise * gains[..., None, :])
    train, test = split = split_indices(200, 0.7)
    train_bands, test_bands = ([band[rows] for band in bands] for rows in split)
    result, seconds = run_and_time(
        partial(sw.regress, train_bands[0], ages[train], more_xs=train_bands[1:], space="spd")
    )
    r2 = r2_score(ages[test], result.model.predict(test_bands[0], more_xs=test_bands[1:]))
    mean_features = np.hstack([compute_log_features(band.mean(1)) for band in bands])
    yield "Simulated covariances", build_regression_row(r2, mean_features, ages, split, seconds)


def measure_density_estimation(data_directory: Path) -> Rows:
    heights, quadrature_weights = np.polynomial.legendre.leggauss(500)
    grid = np.stack(np.meshgrid(np.degrees(np.arcsin(heights)), np.arange(1000) * 0.36 - 180), -1)
    for name, thesis_nll in THESIS_TEST_NLL.items():
        points = pd.read_csv(data_directory / f"earth/{name}.csv", comment="#").to_numpy(copy=True)
        train, test = (points[rows] for rows in split_indices(len(points), 0.7))
        fit_density = partial(sw.density, train, space=sw.Sphere("lat_lon"))
        result, seconds = run_and_time(fit_density)
        densities = result.model.log_density(grid.reshape(-1, 2)).exp().view(1000, 500).numpy()
        row = {
            "Test NLL": -result.model.log_density(test).mean().item(),
            "Sliced stage only": -fit_density(steps=0).model.log_density(test).mean().item(),
            "Thesis": thesis_nll,
            "Integral": (densities @ quadrature_weights).mean() * 2 * np.pi,
            "Time": format_duration(seconds),
        }
        yield name, row


def load_mnist(data_directory: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (images, labels) for the training set and for the test set."""
    dataset = np.load(data_directory / "mnist_5k.npz")
    return [
        (dataset["images"][rows] / np.float32(255), dataset["labels"][rows])
        for rows in split_indices(5000, 0.8)
    ]


def evaluate_samples(
    model: sw.AutoencoderModel, codes: torch.Tensor, test_images: np.ndarray, name: str
) -> dict[str, float]:
    """Decode `codes`, plot them to samples-NAME.png, and compare them with the test set."""
    images, figure = model.decode(codes), Figure()
    plot_images(figure.add_subplot(), images.numpy())
    figure.savefig(f"samples-{name}.png")
    code_result = sw.distance(codes, model.encode(test_images))
    image_result = sw.distance(images.flatten(1), test_images.reshape(-1, 784))
    return {
        "SW, sampled to test codes": code_result.distance.item(),
        "SW, sampled to test images": image_result.distance.item(),
    }


def measure_autoencoders(data_directory: Path) -> Rows:
    (train, _), (test, _) = load_mnist(data_directory)
    priors = {"sphere": sw.Uniform(dimension=10), "euclidean": sw.Gaussian([0] * 10)}
    for space, prior in priors.items():
        result, seconds = run_and_time(partial(sw.autoencoder, train, latent_space=space))
        model, samples = result.model, sw.sample(prior, 21_000, space=space).points
        codes, reference = model.encode(test), "uniform" if space == "sphere" else samples[1000:]
        code_distance, sample_distance = (
            sw.distance(points, reference, space=space).distance.item()
            for points in (codes, samples[:1000])
        )
        fit_cells = {
            "Test MSE": ((model.decode(codes).numpy() - test) ** 2).mean().item(),
            "SW, codes to prior": code_distance,
            "SW, prior sample to prior": sample_distance,
        }
        sample_cells = evaluate_samples(model, samples[:1000], test, space)
        yield space, fit_cells | sample_cells | {"Time": format_duration(seconds)}
    term = sw.SlicedWasserstein(model.encode(train))
    flow, seconds = run_and_time(partial(sw.flow, prior, term, parameterization="neural"))
    sample_cells = evaluate_samples(model, flow.model.sample(1000), test, "jko")
    row = dict.fromkeys(fit_cells, "") | sample_cells | {"Time": format_duration(seconds)}
    yield "euclidean, sampled by SW-JKO", row


def measure_prototype_classifiers(data_directory: Path) -> Rows:
    train, (test_images, test_labels) = load_mnist(data_directory)
    for regularizer, weight in (("penalty", 0.75), ("geodesic", 1), ("horospherical", 1)):
        fit = partial(sw.prototypes, *train, regularizer=regularizer, regularizer_weight=weight)
        row = {}
        for dimension in (2, 10):
            runs = [run_and_time(partial(fit, dimension=dimension, seed=seed)) for seed in range(3)]
            results, durations = zip(*runs, strict=True)
            row[f"{dimension} dimensions"] = format_mean_and_std(
                [np.mean(result.model.predict(test_images) == test_labels) for result in results]
            )
        yield regularizer, row | {"Time": format_duration(durations[-1])}


TABLES = {
    "adapt": measure_adaptation,
    "regress": measure_regression,
    "density": measure_density_estimation,
    "autoencoder": measure_autoencoders,
    "prototypes": measure_prototype_classifiers,
}


def main() -> None:
    run_tables(__doc__, TABLES)


if __name__ == "__main__":
    main()
