// The files on the form: their uploads, and the proposed role of each column.
//
// A file is {key, name, localName, readOptions, dataset, error, columns, roles}. `localName` is its name on the user's disk.

import { fetchJson } from "./service.js";
import { commitChange, draft, session } from "./state.js";

const DATASET_TTL_SECONDS = 30 * 86400;
const MIN_HISTOGRAM_BINS = 3;
const TEXT_COLUMN_PATTERN = /text|body|content|article|message|review/i;

const contentByKey = new Map(); // for another upload with other read options

export const findFile = (key) => draft.files.find((file) => file.key === key);
export const isUploading = (file) => !file.dataset && !file.error;
export const canUploadAgain = (file) => contentByKey.has(file.key);

// Returns an empty list for an array, which has no columns to choose from.
export function listColumns({ numeric_columns: numericColumns, columns, shape }) {
  return numericColumns ? (columns ?? Array.from({ length: shape[1] }, (_, index) => `${index}`)) : [];
}

export function listColumnsOfKind(dataset, kind) {
  if (!dataset.column_kinds) return kind === "number" ? (dataset.numeric_columns ?? []) : [];
  return listColumns(dataset).filter((name, index) => dataset.column_kinds[index] === kind && name);
}

function proposeRoles(dataset) {
  const [numbers, categories, texts, identifiers] = ["number", "category", "text", "identifier"].map((kind) => listColumnsOfKind(dataset, kind));
  const names = (dataset.columns ?? []).filter((name) => !Number.isFinite(Number(name)));
  const isHistogram = names.length && dataset.columns.length - names.length >= MIN_HISTOGRAM_BINS && !names.some((name) => numbers.includes(name));
  if (isHistogram) return { histogram_by: names.at(-1) };
  const text = [...texts, ...categories].find((name) => TEXT_COLUMN_PATTERN.test(name)) ?? texts[0] ?? (numbers.length ? undefined : categories[0]);
  const label = categories.find((name) => name !== text);
  return text ? { text, label, id: identifiers[0] } : { group_by: label, label };
}

function attachDataset(file, dataset) {
  Object.assign(file, { dataset, error: null, columns: listColumnsOfKind(dataset, "number"), roles: proposeRoles(dataset) });
}

function createFile(name, localName) {
  let uniqueName = name;
  for (let number = 2; draft.files.some((file) => file.name === uniqueName); number++) uniqueName = name.replace(/(\.[^.]*)?$/, (suffix) => ` (${number})${suffix}`);
  const file = { key: `${Math.max(Date.now(), ...draft.files.map(({ key }) => Number(key) + 1))}`, name: uniqueName, localName, readOptions: {} };
  draft.files.push(file);
  session.error = null;
  return file;
}

export async function uploadFile(file) {
  const content = contentByKey.get(file.key);
  Object.assign(file, { dataset: null, error: null });
  commitChange();
  try {
    const maxBytes = session.info?.limits.max_dataset_bytes;
    if (content.size > maxBytes) throw new Error(`The file is over the limit of ${maxBytes.toLocaleString("en")} bytes.`);
    const query = new URLSearchParams({ name: file.name.slice(0, 255), keep_seconds: DATASET_TTL_SECONDS, ...file.readOptions });
    attachDataset(file, await fetchJson(`datasets?${query}`, { method: "POST", body: content, retries: false }));
  } catch (error) {
    file.error = error.message;
  }
  commitChange();
}

// One upload at a time, so that a large cohort stays within the service's limits.
export async function addLocalFiles(contents) {
  const files = [...contents].map((content) => {
    const file = createFile(content.name, content.name);
    contentByKey.set(file.key, content);
    return file;
  });
  for (const file of files) if (draft.files.includes(file)) await uploadFile(file);
}

export function addStoredFile(dataset) {
  if (!draft.files.some((file) => file.dataset?.id === dataset.id)) attachDataset(createFile(dataset.name ?? dataset.id.slice(0, 8), null), dataset);
  commitChange();
}

// The dataset stays stored, under Files.
export function removeFiles(files) {
  draft.files = draft.files.filter((file) => !files.includes(file));
  for (const file of files) contentByKey.delete(file.key);
  session.error = null;
  commitChange();
}

export function markInterruptedUploads() {
  for (const file of draft.files.filter(isUploading)) file.error = "The upload was interrupted. Remove the file, and add it again.";
}

export async function markDeletedFiles(signal) {
  const storedFiles = draft.files.filter((file) => file.dataset);
  const ids = new Set(storedFiles.length ? (await fetchJson("datasets", { signal })).datasets.map(({ id }) => id) : []);
  for (const file of storedFiles.filter(({ dataset }) => dataset && !ids.has(dataset.id))) {
    Object.assign(file, { dataset: null, error: "The file has been deleted from the service, or has expired." });
  }
}
