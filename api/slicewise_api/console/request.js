// Builds the request of the form. A file becomes {dataset: id, ...its column roles}.

import { getActiveRoles, getSpace, isDefaultPairing, pairColumns } from "./columns.js";
import { getRoleControlId } from "./file_list.js";
import { isUploading } from "./files.js";
import { getInput, isDataField, JSON_INPUT, listFields } from "./inputs.js";
import { catalogue } from "./service.js";
import { draft, session } from "./state.js";
import { getFieldLabel, getModelAction } from "./tasks.js";

export const SPACE_OPTIONS = {
  circle: ["period"],
  poincare: ["projection", "curvature"],
  lorentz: ["projection", "curvature"],
  spd: ["metric", "ridge", "slices"],
  product: ["factors"],
};
const MAX_SNAPSHOT_VALUES = 1e6; // over all snapshots of a flow
const MAX_SNAPSHOT_COUNT = 300;

// A mistake in the form. `controlId` is the control that corrects it.
export class FormError extends Error {
  constructor(message, controlId) {
    super(message);
    this.controlId = controlId;
  }
}

export const getControlId = (name) => `field-${name}`;
export const isScalarField = (field) => !field.repeated && ["string", "number", "integer", "boolean"].includes(field.type);
const getLabel = (field) => getFieldLabel(draft.task, field.name);

// A value that came from another task counts only if it is one of this field's choices.
export function getOptionText(field, name = field.name) {
  const text = draft.values[name] ?? "";
  return isScalarField(field) && field.choices && !field.choices.includes(text) ? "" : text;
}

export function parseOption(field, name = field.name) {
  const text = getOptionText(field, name);
  if (!text.trim()) return undefined;
  if (isScalarField(field) && field.type === "string") return text;
  try {
    return JSON.parse(text);
  } catch {
    if (isScalarField(field) && Number.isFinite(Number(text))) return Number(text);
    throw new FormError(`${getLabel(field)} must be ${isScalarField(field) ? "a number" : "valid JSON"}.`, getControlId(name));
  }
}

// Returns the stored models that have the task's action, or all collections, and the selected one.
export function getResources(field) {
  const items = field.name === "model" ? session.models.filter(({ actions }) => actions.includes(getModelAction(draft.task))) : session.collections;
  return { items, selected: items.find(({ id }) => id === draft.values[field.name]) ?? items[0] };
}

export const isResourceField = (field) => field.name === "model" || field.name === "collection";
export const hasTextDocuments = () => listFields().some((field) => field.name === "documents" && getInput(field).files.some((file) => file.roles?.text));
export const isForPointsOnly = (field) => field.name === "space" || field.name === "standardize";
export const listSubfields = (type, names) => catalogue.options[type].filter(({ name }) => names.includes(name));

function parseSubfields(type, names, prefix) {
  return Object.fromEntries(listSubfields(type, names).map((field) => [field.name, parseOption(field, `${prefix}.${field.name}`)]));
}

function buildSpace() {
  const kind = getSpace();
  if (kind === "euclidean" && !draft.values.space) return undefined;
  return kind === "globe" ? { kind: "sphere", coordinates: "lat_lon" } : { kind, ...parseSubfields("SpaceOptions", SPACE_OPTIONS[kind] ?? [], "space") };
}

function buildReference(field, file, pairing) {
  const { id: dataset, numeric_columns: numericColumns } = file.dataset;
  if (field.type === "Embeddings" || !numericColumns) return { dataset };
  if (field.type === "SampleSheet") return { dataset, group: file.roles.sheetGroup || undefined };
  if (field.type === "values" && file.roles.label) return { dataset, columns: [file.roles.label] };
  const without = numericColumns.filter((name) => !file.columns.includes(name));
  if (field.type === "table") return without.length ? { dataset, without } : { dataset };
  const roles = getActiveRoles(field, file);
  if (roles.text || roles.histogram_by) return { dataset, ...roles };
  const columns = new Map(pairing.tables).get(file) ?? file.columns;
  const isImplied = isDefaultPairing({ ...pairing, tables: [...pairing.tables, [file, columns]] });
  return isImplied ? { dataset, ...roles } : { dataset, columns, ...roles };
}

function buildInput(field, pairing) {
  const { files, choice } = getInput(field);
  if (choice) return choice === JSON_INPUT ? parseOption(field, `${field.name}.json`) : choice;
  if (!files.length) return undefined;
  const references = files.map((file) => buildReference(field, file, pairing));
  const isGrouped = (reference) => reference.text || reference.group_by || reference.histogram_by;
  if (field.type === "Document") return references.map((reference, index) => (isGrouped(reference) ? { table: reference } : { id: files[index].name, measure: reference }));
  if (field.type !== "measures" || (files.length === 1 && (isGrouped(references[0]) || files[0].dataset.shape.length > 2))) return references[0];
  return { labels: files.map(({ name }) => name), measures: references };
}

function buildValue(field, pairing) {
  if (isForPointsOnly(field) && hasTextDocuments()) return undefined;
  if (isResourceField(field)) return getResources(field).selected?.id;
  if (field.type === "SpaceOptions") return buildSpace();
  if (field.type === "Unbalanced") return draft.values.unbalanced ? { method: draft.values.unbalanced, rho: parseOption({ name: "rho", type: "number" }, "unbalanced.rho") } : undefined;
  if (field.name === "queries") {
    const queries = [...(draft.values.queries ?? "").split("\n").filter((line) => line.trim()), ...(buildInput(field, pairing) ?? [])];
    return queries.length ? queries : undefined;
  }
  return isDataField(field) ? buildInput(field, pairing) : parseOption(field);
}

// Returns the FormError that prevents a run before anything is typed, or null.
export function findBlocker() {
  for (const field of listFields()) {
    if (isResourceField(field) && !getResources(field).selected) return new FormError(`There is no ${field.name} for this task yet.`, getControlId(field.name));
    if (!isDataField(field)) continue;
    const { files, choice } = getInput(field);
    const file = files.find(({ dataset }) => !dataset);
    if (file) return new FormError(isUploading(file) ? `${file.name} is still uploading.` : `${file.name} could not be read. Correct it, or remove it.`, getRoleControlId(file, "item"));
    const isRequired = (field.required && field.name !== "queries") || (field.name === "target" && !draft.values.functional?.trim());
    if (isRequired && !files.length && !choice) return new FormError(`Add a file for “${getLabel(field)}”.`, getControlId(field.name));
  }
  const { problem } = pairColumns();
  return problem ? new FormError(problem.message, getRoleControlId(problem.file, "columns")) : null;
}

function completeFlow({ target, functional, ...request }) {
  const stepCount = request.steps ?? (request.scheme === "jko" || request.parameterization ? 30 : 300);
  const shape = getInput(listFields()[0]).files[0]?.dataset.shape ?? [request.n_points ?? 1000, 2];
  const snapshotCount = Math.min(MAX_SNAPSHOT_COUNT, Math.max(2, MAX_SNAPSHOT_VALUES / shape.reduce((a, b) => a * b)));
  const terms = [...(target ? [{ kind: "sliced_wasserstein", target }] : []), ...[functional ?? []].flat()];
  return { ...request, functional: terms, snapshot_every: request.snapshot_every ?? Math.max(1, Math.ceil(stepCount / snapshotCount)) };
}

// Returns a run: the `request`, and what is needed to explain it later. Throws a FormError.
export function buildRun() {
  const [blocker, pairing] = [findBlocker(), pairColumns()];
  if (blocker) throw blocker;
  let request = {};
  for (const field of listFields()) {
    request[field.name] = buildValue(field, pairing);
    if (field.required && request[field.name] === undefined) throw new FormError(`Enter “${getLabel(field)}”.`, getControlId(field.name));
  }
  if (draft.task === "flow") request = completeFlow(request);
  if (draft.task === "search") request.matches ??= getResources({ name: "collection" }).selected.kind === "text";
  const usedFiles = listFields().filter(isDataField).flatMap((field) => getInput(field).files);
  if (draft.task === "create-collection") request.name ??= usedFiles[0]?.name.slice(0, 200);
  const resourceField = listFields().find(isResourceField);
  return {
    task: draft.task,
    request: JSON.parse(JSON.stringify(request)), // without the undefined values
    files: Object.fromEntries(usedFiles.map(({ dataset, key, name, localName, readOptions }) => [dataset.id, { key, name, localName, readOptions }])),
    columns: pairing.tables[0]?.[1] ?? [],
    resourceName: resourceField && getResources(resourceField).selected.name,
  };
}
