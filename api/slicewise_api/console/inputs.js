// Which files fill each data field of the current task.
//
// A main input is stored by its position, so that the first and the second file stay the same in another task.

import { findFile, listColumns } from "./files.js";
import { catalogue } from "./service.js";
import { draft } from "./state.js";

export const JSON_INPUT = "json";
const SINGLE_TYPES = ["array", "values", "measure", "table", "Embeddings", "SampleSheet"];
const SET_TYPES = ["measures", "Document"];
const ROLES_BY_TYPE = {
  measure: ["weights"],
  measures: ["weights", "group_by", "histogram_by"],
  values: ["label"],
  Document: ["text", "id", "label", "metadata", "weights", "group_by", "histogram_by"],
};
// A flow's most common term has its own input.
const TARGET_FIELD = { name: "target", type: "measure", positional: true, help: "The sample that the flow moves toward." };

export function listFields() {
  return catalogue.operations[draft.task].fields.flatMap((field) => (field.name === "functional" ? [TARGET_FIELD, { ...field, positional: false, required: false }] : field));
}

export const isFileSet = (field) => SET_TYPES.includes(field.type) && (field.type === "Document" || !field.repeated);
export const isDataField = (field) => isFileSet(field) || (SINGLE_TYPES.includes(field.type) && !field.repeated);
export const listRoles = (field) => ROLES_BY_TYPE[field.type] ?? [];

function getPosition(field) {
  const hasPosition = (other) => other.positional && isDataField(other) && other.type !== "values" && other.name !== "queries";
  return listFields().filter((other) => hasPosition(other) && isFileSet(other) === isFileSet(field)).findIndex(({ name }) => name === field.name);
}

// A set's default differs from task to task, so a choice of files is stored for one task.
export function getInputName(field) {
  return getPosition(field) < 0 || isFileSet(field) ? `${draft.task}-${field.name}` : `file-${getPosition(field)}`;
}

// The sample sheet is the only table whose columns differ from those of all other files.
function proposeSheet() {
  const groups = Object.values(Object.groupBy(draft.files.filter((file) => file.dataset), ({ dataset }) => JSON.stringify(listColumns(dataset).toSorted())));
  const candidates = groups.filter((files) => files.length === 1 && files[0].dataset.column_kinds?.includes("category")).flat();
  return groups.length > 1 && candidates.length === 1 ? candidates : [];
}

// It includes files that are uploading or refused, so that they block the run instead of being skipped.
function proposeFiles(field) {
  const [files, position, fields] = [draft.files, getPosition(field), listFields()];
  if (field.type === "SampleSheet") return proposeSheet();
  if (field.type === "values") return files.slice(0, 1);
  if (position < 0 || draft.task === "evaluate") return [];
  if (fields.some(({ name }) => name === "model")) return files.slice(-1);
  if (!isFileSet(field) || draft.task === "compare-pairs") return files.slice(position, position + 1);
  const otherFiles = fields.filter((other) => isDataField(other) && !isFileSet(other) && other.type !== "values").flatMap((other) => getInput(other).files);
  return position ? [] : files.filter((file) => !otherFiles.includes(file));
}

// Returns the field's `files`, or else its `choice`: JSON_INPUT, a literal such as "uniform", or "".
export function getInput(field) {
  const stored = draft.inputs[getInputName(field)];
  if (typeof stored === "string" && (stored === JSON_INPUT || field.choices?.includes(stored) || (!stored && !field.required))) return { files: [], choice: stored };
  const isCurrent = stored?.keys instanceof Array && stored.keys.every(findFile) && (!isFileSet(field) || stored.fileCount === draft.files.length);
  return { files: isCurrent ? stored.keys.map(findFile) : proposeFiles(field), choice: "" };
}

// `selection` is a list of file keys, or a choice.
export function setInput(field, selection) {
  draft.inputs[getInputName(field)] = Array.isArray(selection) ? { keys: selection, fileCount: draft.files.length } : selection;
}
