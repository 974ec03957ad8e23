// What the console calls each operation and each request field.

import { formatName } from "./format.js";

export const TASK_GROUPS = {
  Compare: {
    distance: "Distance between two samples",
    "two-sample-test": "Test whether two samples differ",
    cohort: "Cohort: matrix, map and group averages",
    "distance-matrix": "Distances between many samples",
    "compare-pairs": "Distances of matched pairs",
  },
  "Monitor drift": { "fit-reference": "Fit a reference", "detect-drift": "Check new data for drift" },
  "Move and average": { plan: "Transport plan", flow: "Flow toward a target", barycenter: "Average of samples (barycenter)", match: "Match two shapes" },
  Documents: {
    "create-collection": "Create a collection",
    search: "Search",
    classify: "Classify",
    evaluate: "Measure classification accuracy",
    "add-documents": "Add documents",
    "remove-documents": "Remove documents",
    "refit-collection": "Refit a collection",
    "collection-matrix": "Distances between all documents",
  },
  "Train a model": {
    adapt: "Adapt data to another domain",
    regress: "Predict from samples",
    pca: "Principal components of distributions",
    density: "Estimate a density",
    autoencoder: "Train an autoencoder",
    prototypes: "Train a hyperbolic classifier",
  },
  "Use a model": {
    "model-sample": "Sample from a model",
    "model-log-density": "Log-density under a model",
    "model-encode": "Encode with a model",
    "model-decode": "Decode with a model",
    "model-transform": "Transform with a model",
    "model-predict": "Predict with a model",
  },
  Other: {
    sample: "Sample a distribution",
    project: "Project onto slices",
    embed: "Embed samples as vectors",
    kernel: "Kernel matrix",
    busemann: "Positions along a geodesic ray",
  },
};

const TITLES = Object.assign({}, ...Object.values(TASK_GROUPS));
const FIELD_LABELS = {
  measures: "Samples",
  initial: "Start",
  functional: "Other terms",
  data: "Reference data",
  p: "Order p",
  k: "Neighbors",
  n: "Number of points",
  n_points: "Number of points",
  n_projections: "Directions",
  directions: "Own directions",
  n_components: "Components",
  standardize: "Standardize columns",
  rerank: "Ranking",
  group_by: "Batch column",
  ids: "Document IDs",
};
const INPUT_LABELS = {
  distance: ["First sample", "Second sample"],
  "two-sample-test": ["First sample", "Second sample"],
  "compare-pairs": ["First of each pair", "Second of each pair"],
  "distance-matrix": ["Samples", "Compare with other samples"],
  kernel: ["Samples", "Compare with other samples"],
  plan: ["From", "To"],
  match: ["First shape", "Second shape"],
  "detect-drift": ["New data"],
};
const PRIMARY_OPTIONS = ["space", "standardize", "sample_sheet", "steps", "k", "n_components", "group_by", "row_scores", "name", "filter"];

export const ROLE_LABELS = {
  columns: "Coordinates",
  weights: "Weights",
  group_by: "Group rows by",
  histogram_by: "Histogram names",
  text: "Document text",
  id: "Document ID",
  label: "Label or target",
  metadata: "Document metadata",
};

export const getTaskTitle = (task) => TITLES[task] ?? task;
export const getModelAction = (task) => task.replace(/^model-/, "");
export const isPrimaryField = (field) => field.positional || PRIMARY_OPTIONS.includes(field.name);

export function getFieldLabel(task, name) {
  if (name === "x" || name === "y") return INPUT_LABELS[task]?.["xy".indexOf(name)] ?? "Data";
  return FIELD_LABELS[name] ?? formatName(name);
}
