// The lists of jobs, files, collections and models, and the page of each file, collection, document and model.

import { createButton, createButtonRow, createElement, createFacts, createHeading, createLink, createTable, createText, replaceContent } from "./dom.js";
import { addStoredFile, listColumns } from "./files.js";
import { openTask } from "./form.js";
import { formatCount, formatDate, formatShape, formatTimeUntil, formatValue } from "./format.js";
import { cancelJob, describeInputs, describeJobState, isUnfinished } from "./jobs.js";
import { createDownloadButton, fetchJson, sendRequest, sleep } from "./service.js";
import { draft, session } from "./state.js";
import { getTaskTitle, TASK_GROUPS } from "./tasks.js";

const PAGE_SIZE = 50;
const REFRESH_MILLISECONDS = 2000;

const getName = (item) => item.name ?? item.id.slice(0, 8);

function describeJobExpiry(job) {
  const retentionSeconds = session.info?.limits.job_retention_seconds;
  return isUnfinished(job) || !retentionSeconds ? "" : `expires in ${formatTimeUntil(new Date(job.finished_at).getTime() + 1000 * retentionSeconds)}`;
}

function useDataset(dataset) {
  addStoredFile(dataset);
  openTask(draft.task);
}

// `columns` maps each heading to the function that gives its cell.
const RESOURCES = {
  jobs: {
    title: "Jobs",
    getName: (job) => getTaskTitle(job.operation),
    columns: { Files: describeInputs, State: describeJobState, Expiry: describeJobExpiry },
    createActions: (job) => isUnfinished(job) && createButton("Cancel", () => cancelJob(job.id), { id: `cancel-${job.id}` }),
  },
  datasets: {
    title: "Files",
    getName,
    columns: { Shape: ({ shape }) => formatShape(shape), Expiry: ({ expires_at: date }) => (date ? `expires in ${formatTimeUntil(date)}` : "never expires") },
    createActions: (dataset) => createButton("Use", () => useDataset(dataset), { ariaLabel: `Use ${getName(dataset)}` }),
  },
  collections: {
    title: "Collections",
    getName,
    columns: { Content: ({ size, kind }) => formatCount(size, `${kind} document`) },
    createActions: ({ id }) => createButton("Search", () => openTask("search", { collection: id })),
  },
  models: { title: "Models", getName, columns: { Kind: ({ operation }) => getTaskTitle(operation) }, createActions: () => null },
};

function createDeleteButton(kind, item, onDeleted) {
  const name = RESOURCES[kind].getName(item);
  async function deleteItem() {
    if (!confirm(`Delete “${name}”? This cannot be undone.`)) return;
    await sendRequest(`${kind}/${item.id}`, { method: "DELETE" });
    await onDeleted();
  }
  return createButton("Delete", deleteItem, { id: `delete-${item.id}`, ariaLabel: `Delete ${name}` });
}

// `loadPage(offset)` returns up to PAGE_SIZE + 1 items. The extra one shows that there is a next page.
async function showPagedTable(container, loadPage, createContent) {
  let offset = 0;
  async function refresh(shift = 0) {
    offset = Math.max(0, offset + shift);
    const items = await loadPage(`limit=${PAGE_SIZE + 1}&offset=${offset}`);
    const buttons = [offset > 0 && createButton("Previous", () => refresh(-PAGE_SIZE), { id: "previous" }), items.length > PAGE_SIZE && createButton("Next", () => refresh(PAGE_SIZE), { id: "next" })];
    replaceContent(container, items.length ? createContent(items.slice(0, PAGE_SIZE), refresh) : createText("There are none yet.", "hint"), createButtonRow(buttons));
    return items;
  }
  return { refresh, items: await refresh() };
}

export async function showListPage(page, signal, kind) {
  const [{ title, columns, getName: getItemName, createActions }, container] = [RESOURCES[kind], createElement("section", { id: "list" })];
  replaceContent(page, createHeading(title), container);
  const createRow = (item, refresh) => [
    Object.assign(createLink(getItemName(item), `#/${kind}/${item.id}`), { id: `open-${item.id}` }),
    ...Object.values(columns).map((getCell) => getCell(item)),
    formatDate(item.created_at),
    createButtonRow(createActions(item), createDeleteButton(kind, item, refresh)),
  ];
  const createContent = (items, refresh) => createTable(["Name", ...Object.keys(columns), "Created", "Actions"], items.map((item) => createRow(item, refresh)));
  let { refresh, items } = await showPagedTable(container, async (query) => (await fetchJson(`${kind}?${query}`, { signal }))[kind], createContent);
  while (kind === "jobs" && items.some(isUnfinished)) {
    await sleep(REFRESH_MILLISECONDS);
    items = await refresh();
  }
}

// Returns the resource, and the section that further content is added to.
async function showDetails(page, signal, kind, id, createButtons) {
  const item = await fetchJson(`${kind}/${id}`, { signal });
  const facts = [...Object.entries(RESOURCES[kind].columns).map(([name, getCell]) => [name, getCell(item)]), ["Created", formatDate(item.created_at)], ["ID", item.id]];
  const deleteButton = createDeleteButton(kind, item, () => (location.hash = `#/${kind}`));
  const section = createElement("section", {}, createFacts(facts), createButtonRow(createButtons(item), deleteButton));
  replaceContent(page, createHeading(getName(item)), section);
  return [item, section];
}

export async function showDatasetPage(page, signal, id) {
  const [dataset, section] = await showDetails(page, signal, "datasets", id, RESOURCES.datasets.createActions);
  const rows = listColumns(dataset).map((name, index) => [name, dataset.column_kinds?.[index]]);
  if (rows.length) section.append(createTable(["Column", "Kind"], rows));
}

export function showModelPage(page, signal, id) {
  return showDetails(page, signal, "models", id, ({ actions }) => [
    actions.map((action) => (action === "detect-drift" ? action : `model-${action}`)).map((task) => createButton(getTaskTitle(task), () => openTask(task, { model: id }))),
    createDownloadButton("Download", `models/${id}/download`, "model.safetensors"),
  ]);
}

export async function showCollectionPage(page, signal, id) {
  const tasks = Object.keys(TASK_GROUPS.Documents).filter((task) => task !== "create-collection");
  await showDetails(page, signal, "collections", id, () => tasks.map((task) => createButton(getTaskTitle(task), () => openTask(task, { collection: id }))));
  const container = page.appendChild(createElement("section"));
  const createRow = (item) => [createLink(item.id, `#/collections/${id}/${encodeURIComponent(item.id)}`), formatValue(item.label), item.n_points];
  const loadPage = async (query) => (await fetchJson(`collections/${id}/documents?${query}`, { signal })).documents;
  await showPagedTable(container, loadPage, (items) => createTable(["Document", "Label", "Words or points"], items.map(createRow)));
}

export async function showDocumentPage(page, signal, collectionId, encodedId) {
  const { id, label, metadata, text, points } = await fetchJson(`collections/${collectionId}/documents/${encodedId}`, { signal });
  const facts = [["Label", formatValue(label)], ...Object.entries(metadata ?? {}).map(([name, value]) => [name, `${value}`])];
  const content = text ?? (points ? `A measure of ${formatCount(points.length, "point")}.` : "This collection stores no text.");
  const section = createElement("section", {}, createFacts(facts), createText(content, "document"), createLink("Open the collection", `#/collections/${collectionId}`));
  replaceContent(page, createHeading(`Document ${id}`), section);
}
