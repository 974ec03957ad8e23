// The control of each request field. Typing only saves the draft, so that the form is not rendered under the cursor.

import { getSpace } from "./columns.js";
import { createCheckboxes, createElement, createLabel, createSelect } from "./dom.js";
import { listColumns } from "./files.js";
import { formatCount, formatDate } from "./format.js";
import { getInput, isDataField, isFileSet, JSON_INPUT, setInput } from "./inputs.js";
import { getControlId, getOptionText, getResources, hasTextDocuments, isForPointsOnly, isResourceField, isScalarField, listSubfields, SPACE_OPTIONS } from "./request.js";
import { commitChange, draft, saveDraft } from "./state.js";
import { getFieldLabel, getTaskTitle } from "./tasks.js";

const SPACES = {
  euclidean: "Flat (Euclidean)",
  globe: "Globe (latitude, longitude)",
  sphere: "Sphere (unit vectors)",
  circle: "Circle (angles, times of day)",
  poincare: "Hyperbolic (Poincaré ball)",
  lorentz: "Hyperbolic (Lorentz)",
  spd: "Covariance matrices",
  product: "Product of spaces",
};
const JSON_EXAMPLES = {
  Distribution: '{"kind": "gaussian", "mean": [0, 0]}',
  Term: '[{"kind": "entropy", "weight": 0.1}]',
  object: '{"label": "sport", "year": {"gte": 2020}}',
  measure: "[[0, 0], [1, 2]]",
};

const addLabel = (field, control, className = "") => createLabel(getFieldLabel(draft.task, field.name), control, { title: field.help ?? "", className });

function createOptionSelect(name, options, selectedValue) {
  return createSelect(getControlId(name), options, selectedValue, (value) => {
    draft.values[name] = value;
    commitChange();
  });
}

function createTextInput(tag, name, properties) {
  function oninput({ target }) {
    draft.values[name] = target.value;
    saveDraft();
  }
  return createElement(tag, { id: getControlId(name), value: draft.values[name] ?? "", spellcheck: false, oninput, ...properties });
}

function createOptionControl(field, name = field.name) {
  if (!isScalarField(field)) return addLabel(field, createTextInput("input", name, { placeholder: JSON_EXAMPLES[field.type] ?? "JSON" }), "wide");
  const isBoolean = field.type === "boolean";
  const choices = isBoolean ? [["true", "yes"], ["false", "no"]] : field.choices;
  const defaultText = isBoolean && field.default !== null ? (field.default ? "yes" : "no") : field.default;
  if (choices) return addLabel(field, createOptionSelect(name, [["", defaultText ? `${defaultText} (default)` : "default"], ...choices], getOptionText(field, name)));
  return addLabel(field, createTextInput("input", name, { placeholder: field.default ?? "", inputMode: field.type === "string" ? "text" : "decimal" }));
}

function createSheetGroupControl(file) {
  const select = createSelect(getControlId("sample_sheet.group"), [["", "detect"], ...listColumns(file.dataset)], file.roles.sheetGroup ?? "", (column) => {
    file.roles.sheetGroup = column;
    commitChange();
  });
  return createLabel("Column of groups", select);
}

function createDataControl(field, label = getFieldLabel(draft.task, field.name), id = getControlId(field.name)) {
  const { files, choice } = getInput(field);
  const [pairs, keys] = [draft.files.map(({ key, name }) => [key, name]), files.map(({ key }) => key)];
  function selectInput(selection) {
    setInput(field, selection);
    commitChange();
  }
  if (isFileSet(field)) return (pairs.length > 0 || field.required) && createCheckboxes(id, label, pairs, keys, selectInput);
  const options = [...(field.required && files.length ? [] : [["", "–"]]), ...pairs, ...(field.choices ?? []), [JSON_INPUT, "enter JSON…"]];
  const select = createSelect(id, options, keys[0] ?? choice, (value) => selectInput(pairs.some(([key]) => key === value) ? [value] : value));
  return [
    createLabel(label, select, { title: field.help }),
    choice === JSON_INPUT && createLabel(`${label} as JSON`, createTextInput("input", `${field.name}.json`, { placeholder: JSON_EXAMPLES[field.type] ?? "" }), { className: "wide" }),
    field.type === "SampleSheet" && files[0]?.dataset && createSheetGroupControl(files[0]),
  ];
}

export function describeResource({ id, name, operation, size, kind, created_at: date }) {
  const content = operation ? getTaskTitle(operation) : formatCount(size, `${kind} document`);
  return `${name ?? id.slice(0, 8)} · ${content} · ${formatDate(date)}`;
}

function createSpaceControl(field) {
  const kind = getSpace();
  const options = listSubfields("SpaceOptions", SPACE_OPTIONS[kind] ?? []).map((option) => createOptionControl(option, `space.${option.name}`));
  return [addLabel(field, createOptionSelect("space", Object.entries(SPACES), kind)), options];
}

export function createControl(field) {
  if (isResourceField(field)) {
    const { items, selected } = getResources(field);
    return addLabel(field, createOptionSelect(field.name, items.map((item) => [item.id, describeResource(item)]), selected?.id), "wide");
  }
  if (isForPointsOnly(field) && hasTextDocuments()) return null;
  if (field.type === "SpaceOptions") return createSpaceControl(field);
  if (field.type === "Unbalanced") {
    const select = createOptionSelect("unbalanced", [["", "no"], "usw", "suot"], draft.values.unbalanced ?? "");
    return [addLabel(field, select), draft.values.unbalanced && createOptionControl({ name: "rho", type: "number" }, "unbalanced.rho")];
  }
  if (field.name === "queries") {
    const textarea = createTextInput("textarea", "queries", { rows: 3, placeholder: "One query per line" });
    return [addLabel(field, textarea, "wide"), draft.files.length > 0 && createDataControl(field, "Queries in files", getControlId("query-files"))];
  }
  return isDataField(field) ? createDataControl(field) : createOptionControl(field);
}
