// The form's list of files, with the controls for each one's columns.

import { createButton, createCheckboxes, createElement, createError, createLabel, createSelect, createText } from "./dom.js";
import { addLocalFiles, canUploadAgain, isUploading, listColumns, listColumnsOfKind, removeFiles, uploadFile } from "./files.js";
import { formatShape } from "./format.js";
import { createSection } from "./sections.js";
import { commitChange, draft } from "./state.js";
import { ROLE_LABELS } from "./tasks.js";

// The options that resolve an ambiguous file, with their choices. `sheet` is free text.
const READ_OPTIONS = { header: ["true", "false"], decimal: ["point", "comma"], orient: ["columns", "index"], sheet: null };
const MAX_EXPANDED_FILES = 4;

export const getRoleControlId = (file, role) => `file-${file.key}-${role}`;

function createReadOptionControl(file, [name, choices]) {
  function setOption(value) {
    file.readOptions[name] = name === "header" ? value === "true" : value;
    uploadFile(file);
  }
  const id = getRoleControlId(file, name);
  return createLabel(name, choices ? createSelect(id, ["", ...choices], "", setOption) : createElement("input", { id, onchange: ({ target }) => setOption(target.value) }));
}

function createErrorControls(file) {
  const message = file.error.replace(/^body/, "The file").replace(/add \?(\w+)=.*/, "choose its $1 below");
  if (!canUploadAgain(file)) return createError(message);
  const controls = Object.entries(READ_OPTIONS).filter(([name]) => `${file.error} `.match(`(\\?|^)${name}[= ]`)).map((option) => createReadOptionControl(file, option));
  return [createError(message), createElement("div", { className: "fields" }, controls.length ? controls : createButton("Try again", () => uploadFile(file)))];
}

// A change also applies to every other file with the same columns, as in a cohort.
function updateSimilarFiles(file, update) {
  const signature = JSON.stringify(listColumns(file.dataset));
  const isCohort = draft.files.length > MAX_EXPANDED_FILES;
  const files = isCohort ? draft.files.filter(({ dataset }) => dataset && JSON.stringify(listColumns(dataset)) === signature) : [file];
  files.forEach(update);
  commitChange();
}

function createRoleControl(file, role, pairs) {
  const [id, label] = [getRoleControlId(file, role), ROLE_LABELS[role]];
  const setRole = (value) => updateSimilarFiles(file, (other) => (other.roles[role] = value));
  if (role === "metadata") return createCheckboxes(id, label, pairs, file.roles.metadata ?? [], setRole);
  return createLabel(label, createSelect(id, [["", "–"], ...pairs], file.roles[role] ?? "", setRole));
}

function createColumnControls(file, roles) {
  const pairs = listColumns(file.dataset).filter(Boolean).map((name) => [name, name]);
  if (!pairs.length) return [];
  const identifiers = listColumnsOfKind(file.dataset, "identifier").filter((name) => !file.columns.includes(name));
  const setColumns = (columns) => updateSimilarFiles(file, (other) => (other.columns = columns));
  const hasCoordinates = !["text", "histogram_by"].some((role) => roles.includes(role) && file.roles[role]);
  const controls = [
    hasCoordinates && createCheckboxes(getRoleControlId(file, "columns"), ROLE_LABELS.columns, pairs, file.columns, setColumns),
    hasCoordinates && identifiers.length > 0 && createText(`Left out as an ID: ${identifiers.join(", ")}`, "hint wide"),
    roles.map((role) => createRoleControl(file, role, pairs)),
  ];
  const fields = createElement("div", { className: "fields" }, controls);
  return draft.files.length > MAX_EXPANDED_FILES ? createSection(`file-${file.key}`, "Columns", createText("These apply to every file with the same columns.", "hint"), fields) : fields;
}

function createFileItem(file, roles) {
  const status = isUploading(file) ? "uploading…" : file.dataset && formatShape(file.dataset.shape);
  const removeButton = createButton("×", () => removeFiles([file]), { ariaLabel: `Remove ${file.name}`, id: getRoleControlId(file, "remove") });
  const title = createElement("div", { className: "file" }, createElement("strong", {}, file.name), createElement("small", {}, status), removeButton);
  return createElement("li", { id: getRoleControlId(file, "item"), tabIndex: -1 }, title, file.error && createErrorControls(file), file.dataset && createColumnControls(file, roles));
}

// `roles` are the column roles that the current task can use.
export function createFileList(roles) {
  const input = createElement("input", { id: "file-input", type: "file", multiple: true, onchange: () => addLocalFiles(input.files) });
  const hint = createElement("small", {}, "CSV, TSV, xlsx, Parquet, JSON, npy, npz, safetensors or meshes");
  return [
    createElement("label", { id: "drop-zone" }, createElement("strong", {}, "Drop files here, or choose them"), hint, input),
    createElement("ul", { id: "files" }, draft.files.map((file) => createFileItem(file, roles))),
    draft.files.length > 1 && createButton("Remove all", () => removeFiles(draft.files)),
  ];
}
