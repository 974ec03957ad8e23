// Says in sentences what a result means. Each explanation takes the job, its run if this browser has it, and the table preview.

import { createButton, createElement, createLink, createText } from "./dom.js";
import { translateError } from "./errors.js";
import { openTask } from "./form.js";
import { formatCount, formatPercentage, formatValue } from "./format.js";
import { submitRun } from "./jobs.js";
import { catalogue } from "./service.js";

const EARTH_CIRCUMFERENCE_KILOMETERS = 40030;

const createAnswer = (...children) => createElement("p", { id: "answer" }, children);
const getInputName = (job, field, fallback) => job.inputs[field] ?? fallback;

function describePair(job, run) {
  const second = run?.request.y === "uniform" ? "the uniform distribution" : getInputName(job, "y", "the second sample");
  return [getInputName(job, "x", "The first sample"), second];
}

function describeDistance(distance, run) {
  const [text, space] = [formatValue(distance), run?.request.space];
  if (!run || run.request.unbalanced) return text;
  if (run.request.standardize) return `${text} standard deviations`;
  if (space?.coordinates === "lat_lon") return `${text} turns of the globe (about ${Number((distance * EARTH_CIRCUMFERENCE_KILOMETERS).toPrecision(2)).toLocaleString("en")} km)`;
  if (space?.kind === "sphere") return `${text} turns`;
  if (space && space.kind !== "euclidean") return `${text} in the unit of the ${space.kind} space`;
  return `${text} in the unit of ${run.columns.length ? `the column${run.columns.length > 1 ? "s" : ""} ${formatValue(run.columns)}` : "the data"}`;
}

function describePValue(pValue, subject) {
  const strength = pValue <= 0.01 ? "strong" : pValue <= 0.05 ? "some" : "no clear";
  const caveat = pValue > 0.05 ? " That does not prove that there is none." : "";
  return [`There is ${strength} evidence ${subject} (p = ${formatValue(pValue)}).`, `With no true difference, one this large would appear by chance about ${formatPercentage(pValue)} of the time.${caveat}`];
}

function createTestButton(run) {
  const names = catalogue.operations["two-sample-test"].fields.map(({ name }) => name);
  const request = Object.fromEntries(Object.entries(run.request).filter(([name]) => names.includes(name)));
  const testRun = { ...run, task: "two-sample-test", request };
  return createButton("Test whether they differ", () => submitRun(testRun).catch((error) => Promise.reject(translateError(error.message, testRun))));
}

function explainDistance(job, run, { figures }) {
  const [first, second] = describePair(job, run);
  const [low, high] = (figures.interval ?? []).map(formatValue);
  const intervalText = "lower_bound" in figures
    ? `The true, unsliced distance is between ${low} and ${high}.`
    : `The 95% interval, ${low} to ${high}, covers only the error from using ${formatCount(figures.n_projections ?? 0, "random direction")}.`;
  return [
    createAnswer(`The distance between ${first} and ${second} is ${describeDistance(figures.distance, run)}.`),
    createText(`${low === high ? "" : `${intervalText} `}Two samples of one population also have a distance above 0, so this does not show that the populations differ.`),
    run && createTestButton(run),
  ];
}

function explainTest(job, run, { figures }) {
  const [answer, meaning] = describePValue(figures.p_value, `that ${describePair(job, run).join(" and ")} come from different populations`);
  return [createAnswer(answer), createText(`Their distance is ${describeDistance(figures.statistic, run)}. ${meaning}`)];
}

function explainPlan(job, run, { figures }) {
  const [first, second] = describePair(job, run);
  const bound = "gap" in figures
    ? `Its cost is ${formatValue(figures.cost)}, and no plan can cost less than ${formatValue(figures.lower_bound)}. So it is within ${formatPercentage(figures.gap)} of the best one.`
    : `Its cost is ${formatValue(figures.cost)}.`;
  return [createAnswer(`This plan moves ${first} onto ${second}, over a typical distance of ${describeDistance(figures.distance, run)}.`), createText(bound)];
}

function explainPairs(job, run, { header, rows, shape }) {
  const column = header.indexOf("distance");
  const [nearest, farthest] = [0, -1].map((index) => rows.toSorted((a, b) => a[column] - b[column]).at(index));
  const scope = rows.length < shape[0] ? `Of the first ${rows.length}, the` : "The";
  return [
    createAnswer(`${formatCount(shape[0], "pair")} from ${describePair(job, run).join(" and ")}.`),
    createText(`${scope} farthest pair is ${farthest[0]}, at ${describeDistance(farthest[column], run)}. The nearest is ${nearest[0]}, at ${formatValue(nearest[column])}.`),
  ];
}

function explainDrift(job, run, { figures }) {
  const name = getInputName(job, "x", "The new data");
  const columns = figures.drifted_columns ? `, in ${formatValue(figures.drifted_columns)}` : "";
  const answer = figures.drift_detected ? `${name} has drifted from the reference${columns}.` : `${name} shows no drift from the reference.`;
  return [createAnswer(answer), createText(describePValue(figures.p_value, "of a change").join(" "))];
}

function explainCohort(job, run, { figures, shape }) {
  const shownFraction = figures.explained_variance_ratio.reduce((a, b) => a + b);
  return [
    createAnswer(`${formatCount(shape[0], "sample")}, ordered so that similar ones are adjacent.`),
    createText(`The map shows ${formatPercentage(shownFraction)} of their variation. A barycenter is the average sample of a group. The table has the map's coordinates, and all distances.`),
  ];
}

function explainWrite(job, run, { figures }) {
  const skipped = figures.skipped ? ` These have no known word, and were skipped: ${formatValue(figures.skipped)}.` : "";
  return [
    createAnswer(createLink("The collection", `#/collections/${figures.id}`), ` has ${formatCount(figures.size, "document")}.${skipped}`),
    createButton("Search it", () => openTask("search", { collection: figures.id })),
  ];
}

export const EXPLANATIONS = {
  distance: explainDistance,
  "two-sample-test": explainTest,
  plan: explainPlan,
  "compare-pairs": explainPairs,
  "detect-drift": explainDrift,
  cohort: explainCohort,
  "distance-matrix": (job, run, { shape }) => createAnswer(`The distances of ${formatCount(shape[0], "sample")} from ${getInputName(job, "x", "the data")}. In the plot, darker is more similar.`),
  flow: (job, run, { figures }) => createAnswer(`After ${formatCount(figures.steps, "step")}, the objective is ${formatValue(figures.value)}.`),
  evaluate: (job, run, { figures }) => createAnswer(`${(100 * figures.accuracy).toFixed(1)}% of ${formatCount(figures.n_documents, "document")} are classified correctly. The table lists the mistakes.`),
  "fit-reference": (job, run, { figures }) => [createAnswer("The reference is ready."), createButton("Check new data for drift", () => openTask("detect-drift", { model: figures.model }))],
  ...Object.fromEntries(["create-collection", "add-documents", "remove-documents", "refit-collection"].map((task) => [task, explainWrite])),
};
