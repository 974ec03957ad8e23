// The page that chooses a task, its files and its options.

import { findLatitudeLongitude, getSpace, listPointTables, pairColumns } from "./columns.js";
import { createControl } from "./controls.js";
import { createButton, createElement, createError, createHeading, createLabel, createTable, createText, getElement, replaceContent } from "./dom.js";
import { translateError } from "./errors.js";
import { createFileList } from "./file_list.js";
import { markDeletedFiles } from "./files.js";
import { formatValue } from "./format.js";
import { getInput, isDataField, isFileSet, listFields, listRoles } from "./inputs.js";
import { submitRun } from "./jobs.js";
import { buildRun, findBlocker, FormError, getOptionText, hasTextDocuments, isResourceField } from "./request.js";
import { createSection } from "./sections.js";
import { catalogue, fetchJson } from "./service.js";
import { changes, commitChange, draft, session } from "./state.js";
import { getFieldLabel, isPrimaryField, TASK_GROUPS } from "./tasks.js";

export function openTask(task, values = {}) {
  Object.assign(draft, { task, values: { ...draft.values, ...values } });
  session.error = null;
  commitChange();
  location.hash = "#/";
}

function createTaskSelect() {
  const groups = Object.entries(TASK_GROUPS).map(([label, titles]) => {
    return createElement("optgroup", { label }, Object.entries(titles).map(([task, title]) => new Option(title, task, false, task === draft.task)));
  });
  return createLabel("Task", createElement("select", { id: "task", onchange: ({ target }) => openTask(target.value) }, groups));
}

function createSpaceNotice() {
  const [tables, fields] = [listPointTables(), listFields()];
  if (fields.some(isResourceField) || hasTextDocuments()) return null;
  if (!fields.some(({ type }) => type === "SpaceOptions")) return getSpace() !== "euclidean" && createText("This task has no choice of space. It treats the coordinates as flat.", "notice");
  if (!tables.length || !tables.every(([, columns]) => findLatitudeLongitude(columns))) return null;
  if (getSpace() === "globe" && tables.every(([, columns]) => columns.length === 2)) return createText("The coordinates are latitude and longitude, so distances are measured on the globe.", "hint");
  function selectGlobe() {
    for (const [file, columns] of tables) file.columns = findLatitudeLongitude(columns);
    draft.values.space = "globe";
    commitChange();
  }
  return createElement("p", { className: "notice" }, "Two columns are latitude and longitude, which are distorted in a flat space. ", createButton("Use only those, on the globe", selectGlobe));
}

function createPairing() {
  const { tables, method, isPartial } = pairColumns();
  function onchange({ target }) {
    draft.values.pairByPosition = target.checked;
    commitChange();
  }
  const checkbox = createElement("input", { type: "checkbox", id: "pair-by-position", checked: Boolean(draft.values.pairByPosition), onchange });
  const groups = Object.values(Object.groupBy(tables, ([, columns]) => JSON.stringify(columns)));
  const singleFiles = listFields().filter((field) => field.type === "measure" && isDataField(field)).flatMap((field) => getInput(field).files);
  const rows = groups.map((group) => [group.length > 2 ? `${group.length} files` : group.map(([file]) => file.name).join(", "), formatValue(group[0][1])]);
  return createElement(
    "div",
    { id: "pairing" },
    new Set(singleFiles).size < singleFiles.length && createText("Two inputs are the same file.", "notice"),
    method && createTable(["File", `Coordinates, paired by ${method}`], rows),
    isPartial && createElement("label", {}, checkbox, "Pair the columns by position"),
  );
}

// Options carry over from other tasks, so the summary lists those that are set.
function createMoreOptions(fields) {
  const isSet = (field) => (isDataField(field) ? getInput(field).files.length || getInput(field).choice : getOptionText(field).trim());
  const labels = fields.filter(isSet).map((field) => getFieldLabel(draft.task, field.name) + (isDataField(field) ? "" : ` = ${getOptionText(field).slice(0, 20)}`));
  const summary = labels.length ? `More options (${labels.join("; ")})` : "More options";
  return fields.length > 0 && createSection("options", summary, createElement("div", { className: "fields" }, fields.map(createControl)));
}

function focusControl(controlId) {
  const control = getElement(controlId);
  for (let details = control?.closest("details"); details; details = details.parentElement.closest("details")) details.open = true;
  control?.focus();
}

async function submitForm(event) {
  event.preventDefault();
  if (session.isSubmitting) return;
  let run = null;
  try {
    run = buildRun();
    Object.assign(session, { isSubmitting: true, error: null });
    commitChange();
    await submitRun(run);
  } catch (error) {
    session.error = error instanceof FormError || !run ? error : translateError(error.errors?.[0]?.message ?? error.message, run);
  }
  session.isSubmitting = false;
  commitChange();
  focusControl(session.error?.controlId);
}

function createForm() {
  const [fields, blocker] = [listFields(), findBlocker()];
  const { true: primaryFields = [], false: otherFields = [] } = Object.groupBy(fields, (field) => isPrimaryField(field) && !(field.name === "y" && isFileSet(field) && !field.required));
  const activeFields = fields.filter((field) => isDataField(field) && (field.positional || getInput(field).files.length));
  const measureRoles = ["weights", "group_by", "histogram_by"];
  const roles = [...new Set(activeFields.flatMap(listRoles))].filter((role) => !(hasTextDocuments() && measureRoles.includes(role)));
  const filesSection = createElement("section", {}, createElement("h2", {}, "Files"), createFileList(roles));
  const taskSection = createElement(
    "section",
    {},
    createTaskSelect(),
    createText(`${catalogue.operations[draft.task].summary}.`, "hint"),
    createElement("div", { className: "fields" }, primaryFields.map(createControl)),
    createSpaceNotice(),
    createPairing(),
    createMoreOptions(otherFields),
    session.error && !blocker && Object.assign(createError(session.error.message), { id: "error" }),
    createElement("p", { id: "blocker", className: "hint", role: "status" }, blocker?.message),
    createElement("button", { id: "run", className: "primary", disabled: Boolean(blocker), ariaBusy: session.isSubmitting }, session.isSubmitting ? "Starting…" : "Run"),
  );
  return createElement("form", { className: "two-columns", onsubmit: submitForm }, filesSection, taskSection);
}

export async function showFormPage(page, signal) {
  const container = createElement("div");
  const render = () => replaceContent(container, createForm());
  replaceContent(page, createHeading("Analyze"), container);
  changes.addEventListener("change", render, { signal });
  render();
  const [{ models }, { collections }] = await Promise.all([fetchJson("models", { signal }), fetchJson("collections", { signal }), markDeletedFiles(signal)]);
  Object.assign(session, { models, collections });
  commitChange();
}
