// Translates the service's errors, which name request fields, into the names on the page.

import { getRoleControlId } from "./file_list.js";
import { FormError, getControlId } from "./request.js";
import { catalogue } from "./service.js";
import { getFieldLabel, ROLE_LABELS } from "./tasks.js";

// A field path, such as x.measures[1].points.dataset or x['a.csv'], that is followed by a space or a comma.
const PATH = /(?<![\w'.“])[a-z_]+(?:\.[a-z_]+|\[\d+\]|\['[^']*'\])*(?=[ ,;]|$)/g;
const SEGMENT = /\['([^']*)'\]|\w+/g;

// Follows `segments` into the request. Returns the last file on the way, and the segments after it.
function findFile(run, segments) {
  let value = run.request;
  for (const [index, segment] of segments.entries()) {
    const labelIndex = value?.labels?.indexOf(segment) ?? -1;
    value = labelIndex >= 0 ? value.measures[labelIndex] : (value?.[segment] ?? value?.measures?.[segment]);
    const file = run.files[value?.dataset];
    if (file) return { file, remainder: segments.slice(index + 1) };
  }
  return {};
}

// Returns the text that replaces a path, and the id of its control.
function describePath(run, path) {
  const segments = [...path.matchAll(SEGMENT)].map((match) => match[1] ?? match[0]);
  const { file, remainder } = findFile(run, segments);
  if (!file) {
    const names = segments.filter((segment) => !/^\d+$/.test(segment));
    return { text: `“${names.map((name) => getFieldLabel(run.task, name)).join(": ")}”`, controlIds: [names.slice(0, 2).join("."), names[0]].map(getControlId) };
  }
  if (remainder.includes("group")) return { text: `${file.name}: “Column of groups”`, controlIds: [getControlId("sample_sheet.group")] };
  const role = remainder.map((segment) => (segment === "without" ? "columns" : segment)).find((segment) => Object.hasOwn(ROLE_LABELS, segment));
  const row = remainder.find((segment) => /^\d+$/.test(segment));
  const details = [role && `“${ROLE_LABELS[role]}”`, row && `row ${Number(row) + 1}`].filter(Boolean).join(", ");
  return { text: details ? `${file.name}: ${details}` : file.name, controlIds: [role, "columns", "item"].map((name) => getRoleControlId(file, name)) };
}

// `run` needs only `task`, `request` and `files`.
export function translateError(message, run) {
  const fieldNames = catalogue.operations[run.task].fields.map(({ name }) => name);
  let controlIds = [];
  const text = message.replace(PATH, (path, offset) => {
    const [root] = path.match(/^\w+/);
    if (root === path && root.includes("_") && Object.hasOwn(ROLE_LABELS, root)) return `“${ROLE_LABELS[root]}”`;
    // Inside a sentence, a plain field name may be an ordinary word.
    const isUnambiguous = offset === 0 || root !== path || root.includes("_") || /^[xy]$/.test(root);
    if (!fieldNames.includes(root) || !isUnambiguous) return path;
    const description = describePath(run, path);
    controlIds = [...controlIds, ...description.controlIds];
    return description.text;
  });
  return new FormError(text, controlIds.find((id) => document.getElementById(id)));
}
