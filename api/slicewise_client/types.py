"""Written by `make client`, from the catalogue of operations."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Required

import numpy as np
from typing_extensions import TypedDict

from slicewise_client.base import Result, Shape
from slicewise_client.inputs import Array, Measure


class SpaceOptions(TypedDict, total=False):
    kind: Required[
        Literal["euclidean", "circle", "sphere", "poincare", "lorentz", "spd", "product"]
    ]
    projection: Literal["geodesic", "horospherical"] | None
    """Hyperbolic; geodesic by default."""
    curvature: float | None
    """Hyperbolic; -1 by default."""
    metric: Literal["log_euclidean", "affine_invariant", "log_cholesky"] | None
    """SPD; log_euclidean by default."""
    ridge: float | None
    """SPD: adds this multiple of the identity."""
    slices: Literal["spectral", "frobenius"] | None
    """SPD; spectral by default."""
    period: float | None
    """Circle; 1 by default."""
    coordinates: Literal["cartesian", "lat_lon"] | None
    """Sphere; cartesian, unless a table has latitudes and longitudes."""
    factors: Sequence[Factor] | None
    """Product."""


class Unbalanced(TypedDict, total=False):
    method: Literal["usw", "suot"]
    """`suot` reweights each slice apart."""
    rho: Sequence[float | None] | float | None
    """In units of the cost. One, or one a side, where null keeps that marginal. By default, the
    median cost between two points along a slice."""
    tolerance: float
    """Of the relative duality gap."""
    max_iterations: int | None
    """By default 5,000, or 20 for each value of a flow."""
    stochastic: bool
    """Give each iteration its own directions."""


class Distribution(TypedDict, total=False):
    kind: Required[
        Literal[
            "gaussian",
            "mixture",
            "uniform",
            "von_mises_fisher",
            "wrapped_normal",
            "wishart",
            "logistic_posterior",
        ]
    ]
    mean: Array | None
    """A point of the space."""
    covariance: Array | None
    """A number, variances or a matrix; 1 by default."""
    low: Array | None
    """Of a uniform box; 0 by default."""
    high: Array | None
    """Of a uniform box; 1 by default."""
    dimension: int | None
    """A uniform law's number of coordinates."""
    concentration: float | None
    """Of a von Mises-Fisher law."""
    scale: Array | None
    """A Wishart law's matrix."""
    degrees_of_freedom: float | None
    """Of a Wishart law."""
    components: Sequence[Component] | None
    weights: Array | None
    """Of a mixture's components; equal by default."""
    features: Array | None
    """Of a logistic posterior: one row a case."""
    labels: Array | None
    """Its cases' labels: -1 and 1, or 0 and 1."""
    intercept: bool | None
    """Whether it has one; true by default."""


class Term(TypedDict, total=False):
    kind: Required[
        Literal["sliced_wasserstein", "wasserstein", "potential", "entropy", "interaction"]
    ]
    weight: float
    target: Measure | Distribution | None
    """For the first two kinds, each of which is half the cost."""
    unbalanced: Unbalanced | None
    """For those too; x is the moving measure."""
    distribution: Distribution | None
    """A potential is its -log density."""
    attraction: float | None
    """a in r^a / a - r^b / b; 4 by default."""
    repulsion: float | None
    """b; 2 by default."""


class Grid(TypedDict, total=False):
    bounds: Required[Array]
    """[low, high], or one such row for each axis."""
    resolution: Array | None
    """Nodes along every axis, or along each."""


class Gaussian(TypedDict, total=False):
    mean: Required[Array]
    covariance: Required[Array]
    """A number, variances or a matrix."""


class Mesh(TypedDict, total=False):
    points: Required[Array]
    faces: Required[Array]
    """Triangles, as positions of points from 0."""


class Document(TypedDict, total=False):
    id: str | int | None
    text: str | None
    measure: Measure | None
    label: str | int | None
    table: DocumentTable | None
    """Instead of the rest: many documents."""


class Embeddings(TypedDict, total=False):
    model: str | None
    """One of the `text_models` of /v1/info."""
    dataset: str | None
    """An uploaded GloVe, word2vec or fastText file."""
    words: Sequence[str] | None
    vectors: Array | None
    """One row a word."""


class Factor(TypedDict, total=False):
    kind: Required[Literal["euclidean", "poincare", "lorentz", "spd"]]
    projection: Literal["horospherical"] | None
    curvature: float | None
    """Hyperbolic; -1 by default."""
    metric: Literal["log_euclidean", "affine_invariant", "log_cholesky"] | None
    """SPD; log_euclidean by default."""
    ridge: float | None
    """SPD: adds this multiple of the identity."""
    slices: Literal["spectral", "frobenius"] | None
    """SPD; spectral by default."""
    size: Required[int]
    """In columns: d + 1 for lorentz, and d² for spd."""


class Component(TypedDict, total=False):
    kind: Required[Literal["gaussian", "uniform", "von_mises_fisher", "wrapped_normal", "wishart"]]
    mean: Array | None
    """A point of the space."""
    covariance: Array | None
    """A number, variances or a matrix; 1 by default."""
    low: Array | None
    """Of a uniform box; 0 by default."""
    high: Array | None
    """Of a uniform box; 1 by default."""
    dimension: int | None
    """A uniform law's number of coordinates."""
    concentration: float | None
    """Of a von Mises-Fisher law."""
    scale: Array | None
    """A Wishart law's matrix."""
    degrees_of_freedom: float | None
    """Of a Wishart law."""


class DocumentTable(TypedDict, total=False):
    dataset: Required[str]
    columns: Sequence[str] | None
    """In any letter case. All of them by default."""
    without: Sequence[str] | None
    """Columns to leave out."""
    weights: str | None
    """The column that holds the weights."""
    group_by: str | None
    """Each distinct value in it is one measure."""
    histogram_by: str | None
    """Each row is a histogram, named by this column. Headers place the bins."""
    text: str | None
    """The column of texts, one a row."""
    id: str | None
    """The column of their ids; else they are generated."""
    label: str | None
    """The column of labels. An empty cell is none."""


class Job(Shape):
    id: str
    operation: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    """From 0 to 1."""
    value: float | None = None
    """Of what it minimises, if it does, so far."""
    attempts: int
    """1 once it has started, and 1 more each time it resumes."""
    queue: Literal["cpu", "gpu"]
    """Which workers it waits for."""
    device: str | None = None
    """On which its latest piece ran, or runs."""
    error: Problem | None = None
    """Why it failed."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class DatasetInfo(Shape):
    id: str
    created_at: datetime
    shape: list[int]
    columns: list[str] | None = None
    """The header's names, or those of its arrays."""
    numeric_columns: list[str] | None = None
    """Of a table: those that hold numbers, and are no index."""
    expires_at: datetime | None = None


class ModelInfo(Shape):
    id: str
    created_at: datetime
    job: str
    """The job that trained it, which may have expired; or empty."""
    operation: str
    actions: list[str]
    """What /v1/models/{id}/… it answers."""


class CollectionInfo(Shape):
    id: str
    created_at: datetime
    size: int
    kind: Literal["text", "measure"]
    model: str | None = None
    """The text model, if its vectors came from one."""
    space: SpaceOptions
    p: float
    n_projections: int
    seed: int
    sampling: Literal["orthogonal", "qmc", "random"]
    precision: Literal["float32", "float64"]
    standardize: bool
    columns: list[str] | None = None
    """Of its first table. Later tables are aligned with these by name."""


class DocumentList(Shape):
    documents: list[DocumentInfo]
    """In the order in which they were added."""


class Info(Shape):
    version: str
    mode: Literal["embedded", "distributed"]
    operations: list[str]
    spaces: list[str]
    text_models: list[str]
    devices: list[Crew]
    """The living workers; none while the job store is down."""
    limits: Limits


class DistanceResult(Result):
    distance: float
    """The p-th root of `cost`."""
    cost: float
    """The mean over directions of W_p^p."""
    standard_error: float | None = None
    """Of `distance`, from using finitely many directions. Null for given ones."""
    interval: tuple[float, float] | None = None
    """Of `distance`, at 95%."""
    gap: float | None = None
    """When unbalanced, the largest relative duality gap."""
    iterations: int | None = None
    """When unbalanced, the most that a pair took."""
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    n_projections: int
    """How many directions were used."""
    converged: bool | None = None
    """Whether `tolerance` was met, or that of `unbalanced`."""
    standardization: Standardization | None = None
    gradients: dict[str, np.ndarray] | None = None
    direction: np.ndarray | None = None
    """With `aggregate: max`, the one found."""
    x_weights: np.ndarray | None = None
    """When unbalanced, the mass moved from each point: little for an outlier."""
    y_weights: np.ndarray | None = None


class DistanceMatrixResult(Result):
    distances: np.ndarray
    """A row for each measure of x, a column for each of y."""
    standard_errors: np.ndarray | None = None
    """With `intervals` or `tolerance`."""
    intervals: np.ndarray | None = None
    """Each entry's 95% interval, likewise."""
    gap: float | None = None
    """When unbalanced, the largest relative duality gap."""
    iterations: int | None = None
    """When unbalanced, the most that a pair took."""
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    n_projections: int
    """How many directions were used."""
    converged: bool | None = None
    """Whether `tolerance` was met, or that of `unbalanced`."""
    standardization: Standardization | None = None
    x_labels: list[str] | None = None
    """Each row's name, if the measures have names."""
    y_labels: list[str] | None = None
    """Each column's name, likewise."""


class ProjectResult(Result):
    coordinates: np.ndarray
    """A row for each direction, a column for each point."""
    directions: np.ndarray


class EmbedResult(Result):
    features: np.ndarray
    """One row a measure. Their Euclidean distance nears the sliced one at p = 2, except on the
    circle and the sphere, where they give the linear circular distance."""
    x_labels: list[str] | None = None
    """Each row's name, if the measures have names."""


class KernelResult(Result):
    kernel: np.ndarray
    """exp(-cost / (2 bandwidth²)), at p = 2."""
    bandwidth: float
    standardization: Standardization | None = None
    x_labels: list[str] | None = None
    """Each row's name, if the measures have names."""
    y_labels: list[str] | None = None
    """Each column's name, likewise."""


class TwoSampleTestResult(Result):
    statistic: float
    """The sliced distance."""
    p_value: float
    """The share of splits at least as far apart, this one included."""
    n_permutations: int


class SampleResult(Result):
    points: np.ndarray


class FlowResult(Result):
    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    """At the start, and after each step."""
    names: list[str] | None = None
    """Of the coordinates, if the input had any."""
    snapshots: list[Snapshot]
    """With `snapshot_every`, from start to end."""
    model: str | None = None
    """The id of a neural flow's stored model."""


class BarycenterResult(Result):
    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    """At the start, and after each step."""
    names: list[str] | None = None
    """Of the coordinates, if the input had any."""
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""


class PlanResult(Result):
    rows: np.ndarray
    """Points of x."""
    columns: np.ndarray
    """The points of y that they are coupled with."""
    mass: np.ndarray
    """Of each such pair. It sums to 1."""
    cost: float
    """The sum of mass times the space's own distance to the p."""
    distance: float
    """Its p-th root."""


class BusemannResult(Result):
    values: np.ndarray | None = None
    """Of the Busemann function, if it is a ray."""
    is_ray: bool
    reason: str | None = None
    """Why it is none."""
    range: list[float | None]
    """The times between which it is a geodesic; null for no end."""
    speed: float
    """The distance, and so the time, from origin to through."""
    times: np.ndarray | None = None
    """Minus each value, kept within the range."""
    projections: Distributions | None = None
    """The ray's measures at those times."""
    x_labels: list[str] | None = None
    """Each measure's name, if they have any."""


class PcaResult(Result):
    scores: np.ndarray
    """One row a measure: its time on each component."""
    explained_variance: np.ndarray
    explained_variance_ratio: np.ndarray
    components: list[PrincipalComponent]
    model: str
    """The id of the stored model."""
    x_labels: list[str] | None = None
    """Each measure's name, if they have any."""


class MatchResult(Result):
    cost: float
    rows: np.ndarray | None = None
    """Points of x."""
    columns: np.ndarray | None = None
    """The points of y that they are matched with."""
    mass: np.ndarray | None = None
    """Of each such pair. It sums to 1."""
    cross_covariance: np.ndarray | None = None
    """Of the coupling between Gaussians."""
    matrix: np.ndarray | None = None
    """If that is a map, x goes to matrix x + offset."""
    offset: np.ndarray | None = None


class AdaptResult(Result):
    points: np.ndarray
    """The source's, moved."""
    model: str
    """The id of the stored model."""
    values: np.ndarray
    """The sliced cost, once re-centred and after each step."""
    names: list[str] | None = None
    """Of the coordinates, if the input had any."""


class RegressResult(Result):
    model: str
    """The id of the stored model."""
    score: float
    """The leave-one-out R², or a classifier's accuracy."""
    predictions: np.ndarray | list[str]
    """For each subject, from all the others."""
    regularization: float
    bandwidths: np.ndarray
    """One for each group."""
    values: np.ndarray
    """The least leave-one-out error so far, at each step."""
    x_labels: list[str] | None = None
    """Each subject's name, if they have any."""


class DensityResult(Result):
    model: str
    """The id of the stored model."""
    nll: float | None = None
    """The mean of -log density over the validation points, if any."""
    sliced_nll: float | None = None
    """The same, after the sliced steps alone."""
    values: np.ndarray
    """Each step's loss on its batch."""


class AutoencoderResult(Result):
    model: str
    """The id of the stored model."""
    reconstruction_error: float | None = None
    """Mean squared, on the validation points, if any."""
    prior_distance: float | None = None
    """The sliced distance from their codes to the prior."""
    values: np.ndarray
    """Each step's loss on its batch."""


class PrototypesResult(Result):
    model: str
    """The id of the stored model."""
    accuracy: float | None = None
    """On the validation points, if any."""
    values: np.ndarray
    """Each step's loss on its batch."""


class ModelLogDensityResult(Result):
    log_density: np.ndarray
    """For a unit of the space's volume."""


class ModelPredictResult(Result):
    predictions: np.ndarray | list[str]
    """Numbers, or a classifier's labels."""
    x_labels: list[str] | None = None
    """Each measure's name, if they have any."""


class AddDocumentsResult(Result):
    id: str
    """The collection's."""
    size: int
    added: int
    replaced: int
    skipped: list[str]
    """The ids of texts with no known word. They were left out, and replaced nothing."""
    standardization: Standardization | None = None


class RemoveDocumentsResult(Result):
    id: str
    """The collection's."""
    size: int
    removed: int
    """How many of the ids were there."""


class SearchResult(Result):
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    converged: bool | None = None
    """When unbalanced, whether every pair did."""
    results: list[list[Hit]]
    """For each query, nearest first, and then by id."""
    skipped: list[int]
    """The positions of queries with no known word."""


class ClassifyResult(Result):
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    converged: bool | None = None
    """When unbalanced, whether every pair did."""
    labels: list[str | int | None]
    confidences: list[float]
    """Each winner's share of the votes."""
    k: int
    skipped: list[int]
    """The positions of queries with no known word."""


class EvaluateResult(Result):
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    converged: bool | None = None
    """When unbalanced, whether every pair did."""
    accuracy: float
    k: int
    n_documents: int
    ks: list[int]
    """Each k that was tried."""
    accuracies: list[float]
    """One for each of `ks`."""
    mistakes: list[Mistake]


class CollectionMatrixResult(Result):
    rho: list[float | None] | None = None
    """When unbalanced, each side's; null for a marginal that is kept."""
    converged: bool | None = None
    """When unbalanced, whether every pair did."""
    ids: list[str]
    """Of the rows and columns, as they were added."""
    distances: np.ndarray


class Problem(Shape):
    type: str
    title: str
    status: int
    detail: str
    errors: list[FieldError]


class DocumentInfo(Shape):
    id: str
    label: str | int | None = None
    n_points: int
    """For text, its distinct known words."""


class Crew(Shape):
    device: str
    """`cpu`, or `cuda:N` on the worker's own machine."""
    name: str | None = None
    kernels: list[str]
    """The fused ones that passed their checks."""
    workers: int


class Limits(Shape):
    max_body_bytes: int
    max_matrix_entries: int
    max_projections: int
    max_memory_bytes: int
    max_job_seconds: float
    max_open_jobs: int
    max_wait_seconds: float
    job_retention_seconds: float


class Standardization(Shape):
    mean: np.ndarray
    scale: np.ndarray


class Snapshot(Shape):
    step: int
    value: float
    points: np.ndarray | None = None
    weights: np.ndarray | None = None


class Distributions(Shape):
    points: np.ndarray | None = None
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None


class PrincipalComponent(Shape):
    direction: np.ndarray
    """Of the mean and deviation, or of the quantiles."""
    range: list[float | None]
    """The times between which it is a geodesic; null for no end."""
    times: np.ndarray
    """-2 to 2 deviations of the scores, within the range."""
    distributions: Distributions
    """At those times."""


class Hit(Shape):
    id: str
    distance: float
    label: str | int | None = None
    matches: list[Match] | None = None


class Mistake(Shape):
    id: str
    label: str | int
    predicted: str | int | None = None


class FieldError(Shape):
    field: str
    message: str


class Match(Shape):
    query_word: str
    word: str
    mass: float
    distance: float
