"""Written by `make client`, from the catalogue of operations."""

from collections.abc import Sequence
from typing import Literal

from slicewise_client.base import Result
from slicewise_client.inputs import Array, Measure, Measures, Table, Values
from slicewise_client.sans_io import Call, Steps
from slicewise_client.session import Session
from slicewise_client.types import (
    AdaptResult,
    AddDocumentsResult,
    AutoencoderResult,
    BarycenterResult,
    BusemannResult,
    ClassifyResult,
    CollectionMatrixResult,
    DensityResult,
    DistanceMatrixResult,
    DistanceResult,
    Distribution,
    Document,
    Embeddings,
    EmbedResult,
    EvaluateResult,
    FlowResult,
    Gaussian,
    Grid,
    KernelResult,
    MatchResult,
    Mesh,
    ModelLogDensityResult,
    ModelPredictResult,
    PcaResult,
    PlanResult,
    ProjectResult,
    PrototypesResult,
    RegressResult,
    RemoveDocumentsResult,
    SampleResult,
    SearchResult,
    SpaceOptions,
    Term,
    TwoSampleTestResult,
    Unbalanced,
)


class Operations(Session):
    @Call
    def distance(
        self,
        x: Measure,
        y: Measure | Literal["uniform"],
        *,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        method: Literal["sliced", "exact"] = "sliced",
        tolerance: float | None = None,
        max_projections: int | None = None,
        unbalanced: Unbalanced | None = None,
        aggregate: Literal["mean", "max"] = "mean",
        gradients: Sequence[Literal["x", "y", "x_weights", "y_weights"]] | None = None,
    ) -> Steps[DistanceResult]:
        """The sliced Wasserstein distance between two measures.

        Args:
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
            method: `exact` does not slice, and is for small inputs.
            tolerance: Add directions until the interval is within this share of the distance.
            max_projections: For `tolerance`; 16,384 by default.
            aggregate: `max` finds the direction that differs most.
            gradients: What to differentiate `cost` in.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "method": method,
            "tolerance": tolerance,
            "max_projections": max_projections,
            "unbalanced": unbalanced,
            "aggregate": aggregate,
            "gradients": gradients,
        }
        return DistanceResult(**(yield from self._operate("distance", request)))

    @Call
    def distance_matrix(
        self,
        x: Measures,
        y: Measures | None = None,
        *,
        x_weights: Sequence[Array | None] | None = None,
        y_weights: Sequence[Array | None] | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        method: Literal["sliced", "exact"] = "sliced",
        tolerance: float | None = None,
        max_projections: int | None = None,
        unbalanced: Unbalanced | None = None,
        intervals: bool = False,
    ) -> Steps[DistanceMatrixResult]:
        """Sliced Wasserstein distances between many measures.

        Args:
            y: By default x is compared with itself.
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
            method: `exact` does not slice, and is for small inputs.
            tolerance: Add directions until the interval is within this share of the distance.
            max_projections: For `tolerance`; 16,384 by default.
            intervals: Add each entry's standard error and interval.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "method": method,
            "tolerance": tolerance,
            "max_projections": max_projections,
            "unbalanced": unbalanced,
            "intervals": intervals,
        }
        return DistanceMatrixResult(**(yield from self._operate("distance-matrix", request)))

    @Call
    def project(
        self,
        x: Measure,
        *,
        x_weights: Array | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
    ) -> Steps[ProjectResult]:
        """The points' coordinates along each direction.

        Args:
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
        }
        return ProjectResult(**(yield from self._operate("project", request)))

    @Call
    def embed(
        self,
        x: Measures,
        *,
        x_weights: Sequence[Array | None] | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        n_quantiles: int = 64,
    ) -> Steps[EmbedResult]:
        """Features whose Euclidean distance approaches the sliced distance.

        Args:
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            n_quantiles: Features for each direction.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "n_quantiles": n_quantiles,
        }
        return EmbedResult(**(yield from self._operate("embed", request)))

    @Call
    def kernel(
        self,
        x: Measures,
        y: Measures | None = None,
        *,
        x_weights: Sequence[Array | None] | None = None,
        y_weights: Sequence[Array | None] | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        bandwidth: float | None = None,
        n_quantiles: int = 64,
    ) -> Steps[KernelResult]:
        """A positive definite kernel between measures.

        Args:
            y: By default x is compared with itself.
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
            bandwidth: By default the median distance.
            n_quantiles: On the circle and the sphere.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "bandwidth": bandwidth,
            "n_quantiles": n_quantiles,
        }
        return KernelResult(**(yield from self._operate("kernel", request)))

    @Call
    def two_sample_test(
        self,
        x: Measure,
        y: Measure,
        *,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        n_permutations: int = 999,
    ) -> Steps[TwoSampleTestResult]:
        """A permutation test of whether two samples come from one law.

        Args:
            x: Weights must be whole numbers, which count draws.
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "n_permutations": n_permutations,
        }
        return TwoSampleTestResult(**(yield from self._operate("two-sample-test", request)))

    @Call
    def sample(
        self,
        distribution: Distribution,
        n: int,
        *,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        seed: int = 0,
        precision: Literal["float32", "float64"] | None = None,
    ) -> Steps[SampleResult]:
        """Independent points from a distribution.

        Args:
            space: By default the sphere for von_mises_fisher, spd for wishart, else euclidean.
            precision: float64 by default.
        """
        request = {
            "distribution": distribution,
            "n": n,
            "space": space,
            "seed": seed,
            "precision": precision,
        }
        return SampleResult(**(yield from self._operate("sample", request)))

    @Call
    def flow(
        self,
        initial: Measure | Distribution,
        functional: Sequence[Term],
        *,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int | None = None,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        scheme: Literal["descent", "langevin", "jko"] | None = None,
        parameterization: Literal["particles", "grid", "neural"] = "particles",
        steps: int | None = None,
        step_size: float | None = None,
        n_points: int | None = None,
        grid: Grid | None = None,
        snapshot_every: int | None = None,
        tolerance: float = 0.001,
    ) -> Steps[FlowResult]:
        """Move a measure down a functional, by its gradient flow.

        Args:
            functional: Terms to add up.
            space: By default that of `initial` if it is a distribution, else euclidean.
            n_projections: For each step; 256 by default, or 48 on a grid.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            scheme: By default, the first that suits the rest.
            steps: By default 300 of descent, 1,000 of langevin or 30 of jko.
            step_size: The time that a step takes. Without it, steps adapt to converge soon.
            n_points: To draw from a distribution or the network; 1,000 by default.
            snapshot_every: Keep the measure after every so many steps.
            tolerance: A jko step ends when it gains under this share of its gain.
        """
        request = {
            "initial": initial,
            "functional": functional,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "scheme": scheme,
            "parameterization": parameterization,
            "steps": steps,
            "step_size": step_size,
            "n_points": n_points,
            "grid": grid,
            "snapshot_every": snapshot_every,
            "tolerance": tolerance,
        }
        return FlowResult(**(yield from self._operate("flow", request)))

    @Call
    def barycenter(
        self,
        measures: Measures,
        *,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        weights: Array | None = None,
        support: Array | None = None,
        n_points: int | None = None,
        steps: int | None = None,
        unbalanced: Unbalanced | None = None,
    ) -> Steps[BarycenterResult]:
        """The measure with the least weighted cost to some given ones.

        Args:
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            weights: One for each measure; equal by default.
            support: Fixed points, whose weights are found.
            n_points: How many free points to find.
            steps: By default 500 on a support, and 200 on free points.
            unbalanced: x is each input, and y the barycenter.
        """
        request = {
            "measures": measures,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "weights": weights,
            "support": support,
            "n_points": n_points,
            "steps": steps,
            "unbalanced": unbalanced,
        }
        return BarycenterResult(**(yield from self._operate("barycenter", request)))

    @Call
    def plan(
        self,
        x: Measure,
        y: Measure,
        *,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 256,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        method: Literal["best", "expected", "exact"] = "best",
    ) -> Steps[PlanResult]:
        """A sparse coupling between two measures, with its true cost.

        Args:
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
            method: The cheapest slice's plan, the mean of all slices', or the optimal one.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "method": method,
        }
        return PlanResult(**(yield from self._operate("plan", request)))

    @Call
    def busemann(
        self,
        origin: Measure | Distribution,
        through: Measure | Distribution,
        measures: Measures | None = None,
        *,
        gaussians: Sequence[Gaussian] | None = None,
        projections: bool = False,
    ) -> Steps[BusemannResult]:
        """Where measures lie along a geodesic ray.

        Args:
            origin: Points on the line, or a Gaussian.
            through: Another of the same kind.
            measures: Samples or histograms on the line.
            gaussians: Instead of measures.
            projections: Add each measure's projection on the ray.
        """
        request = {
            "origin": origin,
            "through": through,
            "measures": measures,
            "gaussians": gaussians,
            "projections": projections,
        }
        return BusemannResult(**(yield from self._operate("busemann", request)))

    @Call
    def pca(
        self,
        measures: Measures | None = None,
        *,
        gaussians: Sequence[Gaussian] | None = None,
        n_components: int | None = None,
        method: Literal["busemann", "tangent"] = "busemann",
        n_quantiles: int | None = None,
    ) -> Steps[PcaResult]:
        """The main modes of variation of measures on the line.

        Args:
            measures: Samples or histograms on the line.
            gaussians: Instead of measures.
            n_components: Two by default, if there are two.
            method: `tangent` has more than two components.
            n_quantiles: Blocks of mass by which a measure is seen; at most 500 by default.
        """
        request = {
            "measures": measures,
            "gaussians": gaussians,
            "n_components": n_components,
            "method": method,
            "n_quantiles": n_quantiles,
        }
        return PcaResult(**(yield from self._operate("pca", request)))

    @Call
    def match(
        self,
        x: Measure | Distribution | Mesh,
        y: Measure | Distribution | Mesh,
        *,
        x_weights: Array | None = None,
        y_weights: Array | None = None,
        method: Literal[
            "subspace_detour", "inner_gw_1d", "hadamard", "gromov_wasserstein"
        ] = "subspace_detour",
        coupling: Literal["monge_knothe", "monge_independent"] | None = None,
        subspace_dimension: int | None = None,
        x_subspace: Array | None = None,
        y_subspace: Array | None = None,
        degeneracy: float | None = None,
    ) -> Steps[MatchResult]:
        """A coupling between shapes that need not lie in one space.

        Args:
            x: A cloud, a Gaussian or a mesh.
            y: Another of the same kind, in any dimension.
            coupling: Above a detour; monge_knothe by default.
            subspace_dimension: Of each side's principal subspace; 1 by default.
            x_subspace: Rows that span a subspace to use instead.
            degeneracy: For hadamard: each coordinate's weight over that of the one before.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "y": y,
            "y_weights": y_weights,
            "method": method,
            "coupling": coupling,
            "subspace_dimension": subspace_dimension,
            "x_subspace": x_subspace,
            "y_subspace": y_subspace,
            "degeneracy": degeneracy,
        }
        return MatchResult(**(yield from self._operate("match", request)))

    @Call
    def adapt(
        self,
        source: Measure,
        target: Measure,
        *,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 500,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        method: Literal["particles", "transform"] = "particles",
        recenter: bool = True,
        steps: int = 30,
    ) -> Steps[AdaptResult]:
        """Move a source sample onto a target.

        Args:
            n_projections: They serve every step.
            seed: The same seed gives the same directions.
            method: `transform` learns one rotation and one translation.
            recenter: First translate the source to the target's centre.
            steps: With 0 it only re-centres.
        """
        request = {
            "source": source,
            "target": target,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "method": method,
            "recenter": recenter,
            "steps": steps,
        }
        return AdaptResult(**(yield from self._operate("adapt", request)))

    @Call
    def regress(
        self,
        x: Measures,
        targets: Values,
        *,
        x_weights: Sequence[Array | None] | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int = 128,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        more_x: Sequence[Measures] | None = None,
        task: Literal["regression", "classification"] | None = None,
        regularization: float | None = None,
        n_quantiles: int | None = None,
    ) -> Steps[RegressResult]:
        """Learn to predict a number or a label from measures.

        Args:
            x: One measure a subject.
            targets: For each subject: a number, several, or a name.
            n_projections: How many directions to draw.
            seed: The same seed gives the same directions.
            more_x: Further groups, such as bands: one measure a subject each.
            task: By default as the targets are.
            regularization: By default chosen by leave-one-out.
            n_quantiles: 32, or 256 on the line.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "targets": targets,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "more_x": more_x,
            "task": task,
            "regularization": regularization,
            "n_quantiles": n_quantiles,
        }
        return RegressResult(**(yield from self._operate("regress", request)))

    @Call
    def density(
        self,
        x: Measure,
        *,
        x_weights: Array | None = None,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        batch_size: int = 512,
        learning_rate: float = 0.003,
        validation: float = 0.1,
        seed: int = 0,
        sliced_steps: int = 300,
        steps: int = 1500,
        n_layers: int = 12,
    ) -> Steps[DensityResult]:
        """Learn the density of points on a sphere.

        Args:
            validation: The share held out, to choose the best step by.
            seed: One seed gives one model.
            sliced_steps: On the sliced cost, first.
            steps: On the likelihood, after those.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "space": space,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "validation": validation,
            "seed": seed,
            "sliced_steps": sliced_steps,
            "steps": steps,
            "n_layers": n_layers,
        }
        return DensityResult(**(yield from self._operate("density", request)))

    @Call
    def autoencoder(
        self,
        x: Measure,
        *,
        x_weights: Array | None = None,
        batch_size: int = 256,
        learning_rate: float = 0.002,
        validation: float = 0.1,
        seed: int = 0,
        latent_dim: int = 10,
        latent_space: Literal["sphere", "euclidean"] = "sphere",
        hidden: Sequence[int] | None = None,
        prior_weight: float = 1,
        steps: int = 3000,
    ) -> Steps[AutoencoderResult]:
        """Learn short codes that follow a prior, and the way back.

        Args:
            x: One point a row, of any shape; without weights.
            validation: The share held out, to choose the best step by.
            seed: One seed gives one model.
            latent_dim: How many numbers a code has.
            latent_space: Of the prior.
            hidden: The hidden layers' widths.
            prior_weight: More brings the codes nearer the prior.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "validation": validation,
            "seed": seed,
            "latent_dim": latent_dim,
            "latent_space": latent_space,
            "hidden": hidden,
            "prior_weight": prior_weight,
            "steps": steps,
        }
        return AutoencoderResult(**(yield from self._operate("autoencoder", request)))

    @Call
    def prototypes(
        self,
        x: Measure,
        labels: Values,
        *,
        x_weights: Array | None = None,
        batch_size: int = 256,
        learning_rate: float = 0.002,
        validation: float = 0.1,
        seed: int = 0,
        dimension: int = 10,
        regularizer: Literal["geodesic", "horospherical", "penalty"] = "horospherical",
        regularizer_weight: float = 1,
        hidden: Sequence[int] | None = None,
        steps: int = 2000,
    ) -> Steps[PrototypesResult]:
        """Learn a classifier in hyperbolic space.

        Args:
            x: One point a row, of any shape; without weights.
            labels: A name or a number for each.
            validation: The share held out, to choose the best step by.
            seed: One seed gives one model.
            dimension: Of the hyperbolic space.
            regularizer: What holds the points back from the edge.
            hidden: The hidden layers' widths.
        """
        request = {
            "x": x,
            "x_weights": x_weights,
            "labels": labels,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
            "validation": validation,
            "seed": seed,
            "dimension": dimension,
            "regularizer": regularizer,
            "regularizer_weight": regularizer_weight,
            "hidden": hidden,
            "steps": steps,
        }
        return PrototypesResult(**(yield from self._operate("prototypes", request)))

    @Call
    def model_sample(self, model: str, n: int, *, seed: int = 0) -> Steps[SampleResult]:
        """Points from a stored model.

        Args:
            model: Its id.
        """
        request = {"model": model, "n": n, "seed": seed}
        return SampleResult(**(yield from self._operate("model-sample", request)))

    @Call
    def model_log_density(self, model: str, x: Array) -> Steps[ModelLogDensityResult]:
        """A stored model's log-density at given points.

        Args:
            model: Its id.
            x: One point a row.
        """
        request = {"model": model, "x": x}
        return ModelLogDensityResult(**(yield from self._operate("model-log-density", request)))

    @Call
    def model_encode(self, model: str, x: Array) -> Steps[SampleResult]:
        """The codes of points, by a stored model.

        Args:
            model: Its id.
            x: One point a row.
        """
        request = {"model": model, "x": x}
        return SampleResult(**(yield from self._operate("model-encode", request)))

    @Call
    def model_decode(self, model: str, x: Array) -> Steps[SampleResult]:
        """The points of codes, by a stored autoencoder.

        Args:
            model: Its id.
            x: One code a row.
        """
        request = {"model": model, "x": x}
        return SampleResult(**(yield from self._operate("model-decode", request)))

    @Call
    def model_transform(
        self, model: str, x: Measures | None = None, *, gaussians: Sequence[Gaussian] | None = None
    ) -> Steps[SampleResult]:
        """Adapted points, or a stored PCA's scores.

        Args:
            model: Its id.
            x: As the model was trained on: one point a row, or measures.
            gaussians: For a PCA, instead of x.
        """
        request = {"model": model, "x": x, "gaussians": gaussians}
        return SampleResult(**(yield from self._operate("model-transform", request)))

    @Call
    def model_predict(
        self, model: str, x: Measures, *, more_x: Sequence[Measures] | None = None
    ) -> Steps[ModelPredictResult]:
        """A stored model's numbers or labels.

        Args:
            model: Its id.
            x: As the model was trained on: one point a row, or measures.
            more_x: Further groups, such as bands: one measure a subject each.
        """
        request = {"model": model, "x": x, "more_x": more_x}
        return ModelPredictResult(**(yield from self._operate("model-predict", request)))

    @Call
    def create_collection(
        self,
        documents: Sequence[Document | str | Table] | str | Table | None = None,
        *,
        space: Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
        | SpaceOptions
        | None = None,
        n_projections: int | None = None,
        seed: int = 0,
        sampling: Literal["orthogonal", "qmc", "random"] = "orthogonal",
        p: float = 2,
        directions: Array | None = None,
        precision: Literal["float32", "float64"] | None = None,
        standardize: bool = False,
        embeddings: Embeddings | None = None,
        stop_words: Sequence[str] | None = None,
    ) -> Steps[AddDocumentsResult]:
        """Store texts or measures, to search and to classify by.

        Args:
            documents: Without any, it is for text, or for its `space`.
            space: For measures.
            n_projections: 64 for text, and 256 for measures.
            seed: The same seed gives the same directions.
            p: Any real number, at least 1.
            directions: One a row, to use instead of drawing.
            precision: By default that of the points.
            standardize: Give each coordinate mean 0 and deviation 1.
            embeddings: By default the first text model's.
            stop_words: To leave out; English ones by default.
        """
        request = {
            "documents": documents,
            "space": space,
            "n_projections": n_projections,
            "seed": seed,
            "sampling": sampling,
            "p": p,
            "directions": directions,
            "precision": precision,
            "standardize": standardize,
            "embeddings": embeddings,
            "stop_words": stop_words,
        }
        return AddDocumentsResult(**(yield from self._operate("create-collection", request)))

    @Call
    def add_documents(
        self, collection: str, documents: Sequence[Document | str | Table] | str | Table
    ) -> Steps[AddDocumentsResult]:
        """Add documents, or replace those with the same ids.

        Args:
            collection: Its id.
            documents: One whose id is there already replaces that.
        """
        request = {"collection": collection, "documents": documents}
        return AddDocumentsResult(**(yield from self._operate("add-documents", request)))

    @Call
    def remove_documents(
        self, collection: str, ids: Sequence[str | int]
    ) -> Steps[RemoveDocumentsResult]:
        """Remove documents by id.

        Args:
            collection: Its id.
        """
        request = {"collection": collection, "ids": ids}
        return RemoveDocumentsResult(**(yield from self._operate("remove-documents", request)))

    @Call
    def search(
        self,
        collection: str,
        queries: Sequence[Document | str | Table] | str | Table,
        *,
        weighting: Literal["frequency", "idf"] = "frequency",
        unbalanced: Unbalanced | None = None,
        rerank: Literal["wmd", "uot", "usw", "suot", "none"] | None = None,
        candidates: int | None = None,
        k: int = 10,
        matches: bool = False,
    ) -> Steps[SearchResult]:
        """Each query's nearest documents.

        Args:
            collection: Its id.
            weighting: `idf` gives rare words more weight.
            unbalanced: For `uot`, `usw` and `suot`.
            rerank: `wmd` for text, and `none` for measures.
            candidates: To re-rank: 40, or twice k.
            matches: Add the plan of Word Mover's Distance to each hit.
        """
        request = {
            "collection": collection,
            "queries": queries,
            "weighting": weighting,
            "unbalanced": unbalanced,
            "rerank": rerank,
            "candidates": candidates,
            "k": k,
            "matches": matches,
        }
        return SearchResult(**(yield from self._operate("search", request)))

    @Call
    def classify(
        self,
        collection: str,
        queries: Sequence[Document | str | Table] | str | Table,
        *,
        weighting: Literal["frequency", "idf"] = "frequency",
        unbalanced: Unbalanced | None = None,
        rerank: Literal["wmd", "uot", "usw", "suot", "none"] | None = None,
        candidates: int | None = None,
        k: int | None = None,
        vote: Literal["distance", "majority"] = "distance",
    ) -> Steps[ClassifyResult]:
        """Each query's label, by the vote of its nearest documents.

        Args:
            collection: Its id.
            weighting: `idf` gives rare words more weight.
            unbalanced: For `uot`, `usw` and `suot`.
            rerank: `wmd` for text, and `none` for measures.
            candidates: To re-rank: 40, or twice k.
            k: By default chosen by cross-validation.
            vote: By `majority`, all k count the same.
        """
        request = {
            "collection": collection,
            "queries": queries,
            "weighting": weighting,
            "unbalanced": unbalanced,
            "rerank": rerank,
            "candidates": candidates,
            "k": k,
            "vote": vote,
        }
        return ClassifyResult(**(yield from self._operate("classify", request)))

    @Call
    def evaluate(
        self,
        collection: str,
        documents: Sequence[Document | str | Table] | str | Table | None = None,
        *,
        weighting: Literal["frequency", "idf"] = "frequency",
        unbalanced: Unbalanced | None = None,
        rerank: Literal["wmd", "uot", "usw", "suot", "none"] | None = None,
        candidates: int | None = None,
        k: int | None = None,
        vote: Literal["distance", "majority"] = "distance",
        sample: int | None = None,
    ) -> Steps[EvaluateResult]:
        """How often that vote is right.

        Args:
            collection: Its id.
            documents: Held out. Without any, each stored one is classified by the others.
            weighting: `idf` gives rare words more weight.
            unbalanced: For `uot`, `usw` and `suot`.
            rerank: `wmd` for text, and `none` for measures.
            candidates: To re-rank: 40, or twice k.
            k: By default chosen by cross-validation.
            vote: By `majority`, all k count the same.
            sample: How many stored ones; all by default.
        """
        request = {
            "collection": collection,
            "documents": documents,
            "weighting": weighting,
            "unbalanced": unbalanced,
            "rerank": rerank,
            "candidates": candidates,
            "k": k,
            "vote": vote,
            "sample": sample,
        }
        return EvaluateResult(**(yield from self._operate("evaluate", request)))

    @Call
    def collection_matrix(
        self,
        collection: str,
        *,
        weighting: Literal["frequency", "idf"] = "frequency",
        unbalanced: Unbalanced | None = None,
        method: Literal["sliced", "wmd", "uot", "usw", "suot"] | None = None,
    ) -> Steps[CollectionMatrixResult]:
        """The distances between all documents of a collection.

        Args:
            collection: Its id.
            weighting: `idf` gives rare words more weight.
            unbalanced: For `uot`, `usw` and `suot`.
            method: `sliced` by default.
        """
        request = {
            "collection": collection,
            "weighting": weighting,
            "unbalanced": unbalanced,
            "method": method,
        }
        return CollectionMatrixResult(**(yield from self._operate("collection-matrix", request)))


RESULTS: dict[str, type[Result]] = {
    "distance": DistanceResult,
    "distance-matrix": DistanceMatrixResult,
    "project": ProjectResult,
    "embed": EmbedResult,
    "kernel": KernelResult,
    "two-sample-test": TwoSampleTestResult,
    "sample": SampleResult,
    "flow": FlowResult,
    "barycenter": BarycenterResult,
    "plan": PlanResult,
    "busemann": BusemannResult,
    "pca": PcaResult,
    "match": MatchResult,
    "adapt": AdaptResult,
    "regress": RegressResult,
    "density": DensityResult,
    "autoencoder": AutoencoderResult,
    "prototypes": PrototypesResult,
    "model-sample": SampleResult,
    "model-log-density": ModelLogDensityResult,
    "model-encode": SampleResult,
    "model-decode": SampleResult,
    "model-transform": SampleResult,
    "model-predict": ModelPredictResult,
    "create-collection": AddDocumentsResult,
    "add-documents": AddDocumentsResult,
    "remove-documents": RemoveDocumentsResult,
    "search": SearchResult,
    "classify": ClassifyResult,
    "evaluate": EvaluateResult,
    "collection-matrix": CollectionMatrixResult,
}
