// The page of one job: its inputs and options, its progress, and its result.

import { createButton, createButtonRow, createElement, createError, createFacts, createHeading, createLink, createTable, createText, replaceContent } from "./dom.js";
import { translateError } from "./errors.js";
import { EXPLANATIONS } from "./explanations.js";
import { formatDate, formatName, formatShape, formatValue } from "./format.js";
import { createClassificationView, createSearchView } from "./hits.js";
import { cancelJob, describeJobState, isUnfinished } from "./jobs.js";
import { createPlayButton, createPlotImage, loadPlot } from "./plots.js";
import { catalogue, createDownloadButton, fetchJson } from "./service.js";
import { createSnippets } from "./snippets.js";
import { getRun } from "./state.js";
import { getFieldLabel, getTaskTitle } from "./tasks.js";

const QUERY_VIEWS = { search: createSearchView, classify: createClassificationView };
const HIDDEN_FIELDS = ["queries", "matches", "snapshot_every"];
const PLOT_INTERVAL_MILLISECONDS = 1000;
const MAX_OPTION_LENGTH = 80;

// The job names its files. The other fields are known only to the browser that started it.
function createRequestFacts(job, run) {
  const formatOption = (value) => (typeof value === "object" ? Object.values(value).every((item) => typeof item === "string") ? Object.values(value).join(", ") : JSON.stringify(value) : formatValue(value));
  const options = Object.entries(run?.request ?? {}).filter(([name]) => !(name in job.inputs) && !HIDDEN_FIELDS.includes(name)).map(([name, value]) => {
    const isResource = name === "collection" || name === "model";
    return [name, isResource ? createLink(run.resourceName ?? value.slice(0, 8), `#/${name}s/${value}`) : formatOption(value ?? "").slice(0, MAX_OPTION_LENGTH)];
  });
  const facts = [...Object.entries(job.inputs), ...options].map(([name, value]) => [name === "functional" && name in job.inputs ? "Target" : getFieldLabel(job.operation, name), value]);
  const columns = run?.columns.length ? [["Coordinates", formatValue(run.columns)]] : [];
  return createFacts([...facts, ...columns, ["Submitted", formatDate(job.created_at)]], "request");
}

async function waitForJob(job, status, container, signal) {
  const [progress, image] = [createElement("progress", { max: 1, ariaLabel: "Progress" }), createPlotImage()];
  const showStatus = () => (status.textContent = describeJobState(job));
  const cancelButton = createButton("Cancel", () => Promise.all([cancelJob(job.id), showStatus()]));
  replaceContent(container, createElement("div", { className: "player" }, progress, cancelButton), image);
  let [lastPlotTime, isPlotting] = [0, false];
  while (isUnfinished(job)) {
    progress.value = job.progress;
    showStatus();
    if (job.value !== null && !isPlotting && Date.now() - lastPlotTime > PLOT_INTERVAL_MILLISECONDS) {
      isPlotting = true;
      // It fails until the first snapshot exists.
      loadPlot(image, job, signal).catch(() => {}).finally(() => ([lastPlotTime, isPlotting] = [Date.now(), false]));
    }
    job = await fetchJson(`jobs/${job.id}`, { headers: { Prefer: "wait=1" }, signal });
  }
  return job;
}

// The plot is loaded later, because drawing it is slower than the rest.
function createPlot(job, run, signal) {
  const [image, controls] = [createPlotImage(), createElement("div")];
  const isAnimated = job.operation === "plan" || (job.operation === "flow" && (!run || run.request.snapshot_every));
  loadPlot(image, job, signal).then(
    () => replaceContent(controls, isAnimated && createPlayButton(image, job, signal)),
    (error) => replaceContent(controls, createText(`There is no plot: ${error.message}`, "hint")),
  );
  return [image, controls];
}

function createDownloads(job, modelId) {
  const create = (text, path, suffix) => createDownloadButton(text, `jobs/${job.id}/${path}`, `${job.operation}${suffix}`);
  const isComplete = job.state === "succeeded";
  return createButtonRow(
    isComplete ? [create("Download CSV", "table", ".csv"), create("Download JSON", "result", ".json")] : [create("Download CSV", "table?part=snapshot", ".csv"), create("Download JSON", "snapshots/latest", ".json")],
    job.operation === "cohort" && create("Download barycenters", "table?part=barycenters", "-barycenters.csv"),
    catalogue.operations[job.operation].has_plot && create("Download plot", "plot", ".png"),
    modelId && createLink("Open the model", `#/models/${modelId}`),
  );
}

async function createResult(job, run, signal) {
  const createView = QUERY_VIEWS[job.operation];
  if (createView) return [createView(await fetchJson(`jobs/${job.id}/result`, { signal }), run), createDownloads(job)];
  const preview = await fetchJson(`jobs/${job.id}/table?format=preview`, { signal });
  const { figures, header, rows, shape } = preview;
  const explanation = EXPLANATIONS[job.operation]?.(job, run, preview);
  const facts = createFacts(Object.entries(figures).map(([name, value]) => [name === "n_projections" ? "Directions" : formatName(name), formatValue(value)]), "figures");
  const caption = (rows.length < shape[0] || header.length < shape[1]) && `Part of a ${formatShape(shape)} table`;
  return [
    explanation ?? facts,
    figures.converged === false && createText("The computation stopped at a limit on its work, before it reached its tolerance.", "notice"),
    catalogue.operations[job.operation].has_plot && createPlot(job, run, signal),
    createDownloads(job, figures.model),
    rows.length > 0 && Object.assign(createTable(header, rows.map((row) => row.map(formatValue)), caption), { id: "table" }),
    explanation && facts.children.length > 0 && createElement("details", {}, createElement("summary", {}, "All figures"), facts),
  ];
}

// A flow or a barycenter that was cancelled or has failed keeps its snapshots.
async function createPartialResult(job, run, signal) {
  const hasSnapshots = job.operation === "flow" || job.operation === "barycenter";
  const { steps } = hasSnapshots ? await fetchJson(`jobs/${job.id}/snapshots`, { signal }) : { steps: [] };
  return [
    job.error && createError(translateError(job.error.detail, run ?? { task: job.operation, request: {}, files: {} }).message),
    steps.length > 0 && [createText(`This is the state at step ${steps.at(-1).toLocaleString("en")}.`), createPlot(job, run, signal), createDownloads(job)],
  ];
}

export async function showJobPage(page, signal, jobId) {
  let job = await fetchJson(`jobs/${jobId}`, { signal });
  const [run, status, container] = [getRun(job.id), createElement("p", { id: "status", className: "hint" }), createElement("div", { id: "result", className: "stack" })];
  const request = createElement("section", {}, createElement("h2", {}, "Inputs and options"), createRequestFacts(job, run), run && createSnippets(run), createLink("Back to the form", "#/"));
  replaceContent(page, createHeading(getTaskTitle(job.operation)), createElement("section", {}, status, container), request);
  job = await waitForJob(job, status, container, signal);
  status.textContent = describeJobState(job);
  replaceContent(container, await (job.state === "succeeded" ? createResult : createPartialResult)(job, run, signal));
}
