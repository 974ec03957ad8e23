// The coordinates of the request's tables: how they are paired, and the space that their names suggest.

import { listColumns } from "./files.js";
import { getInput, isDataField, listFields, listRoles } from "./inputs.js";
import { draft } from "./state.js";

const POINT_TYPES = ["measure", "measures", "Document"];
const [LATITUDE, LONGITUDE] = [/(^|[^a-z])lat(itude)?([^a-z]|$)|latitude/i, /(^|[^a-z])(lon|lng|long)([^a-z]|$)|longitude/i];

const normalizeName = (name) => name.normalize().trim().toLowerCase().replace(/\s+/g, " ");

// Returns the roles that apply to a file in this field. Several files are one sample each.
export function getActiveRoles(field, file) {
  const isGrouped = getInput(field).files.length === 1;
  const roles = Object.fromEntries(listRoles(field).filter((role) => file.roles[role]?.length).map((role) => [role, file.roles[role]]));
  const select = (...names) => Object.fromEntries(Object.entries(roles).filter(([role]) => names.includes(role)));
  if (roles.text) return select("text", "id", "label", "metadata");
  if (isGrouped && roles.histogram_by) return select("histogram_by", "label", "metadata");
  return isGrouped && roles.group_by ? select("group_by", "weights", "label", "metadata") : select("weights");
}

export function findLatitudeLongitude(names) {
  const columns = [LATITUDE, LONGITUDE].map((pattern) => names.find((name) => pattern.test(name)));
  return columns.every(Boolean) && columns[0] !== columns[1] ? columns : null;
}

// Returns [file, coordinate columns] for each table of points in the request.
export function listPointTables() {
  const fields = listFields().filter((field) => isDataField(field) && POINT_TYPES.includes(field.type));
  const labelColumns = listFields().filter(({ type }) => type === "values").flatMap((field) => getInput(field).files.map((file) => file.roles?.label));
  const entries = fields.flatMap((field) => getInput(field).files.filter((file) => file.dataset?.numeric_columns).map((file) => [file, getActiveRoles(field, file)]));
  const tables = entries.filter(([, roles]) => !roles.text && !roles.histogram_by).map(([file, roles]) => {
    const usedColumns = [...Object.values(roles).flat(), ...labelColumns];
    return [file, file.columns.filter((name) => !usedColumns.includes(name))];
  });
  return [...new Map(tables)];
}

// "globe" is the sphere with latitude and longitude. It is proposed if those are the only coordinates.
export function getSpace() {
  const tables = listPointTables();
  const isGlobe = tables.length > 0 && tables.every(([, columns]) => columns.length === 2 && findLatitudeLongitude(columns));
  return draft.values.space || (isGlobe ? "globe" : "euclidean");
}

// Returns the `tables` with their columns in paired order, the `method` of pairing, and any `problem`.
export function pairColumns() {
  let tables = listPointTables();
  const emptyTable = tables.find(([, columns]) => !columns.length);
  if (emptyTable) return { tables, problem: { file: emptyTable[0], message: `Select at least one coordinate of ${emptyTable[0].name}.` } };
  if (tables.length < 2 || draft.task === "match") return { tables };
  const [[firstFile, firstColumns], ...others] = tables;
  const unequalTable = others.find(([, columns]) => columns.length !== firstColumns.length);
  if (unequalTable) {
    const [file, columns] = unequalTable;
    return { tables, problem: { file, message: `The number of coordinates is ${columns.length} in ${file.name}, but ${firstColumns.length} in ${firstFile.name}.` } };
  }
  if (getSpace() === "globe" && tables.every(([, columns]) => columns.length === 2 && findLatitudeLongitude(columns))) {
    return { tables: tables.map(([file, columns]) => [file, findLatitudeLongitude(columns)]), method: "name" };
  }
  const names = firstColumns.map(normalizeName);
  const countShared = ([file, columns]) => (file.dataset.columns && firstFile.dataset.columns ? columns.filter((name) => names.includes(normalizeName(name))).length : 0);
  const partialTable = others.find((table) => countShared(table) % names.length);
  if (partialTable && !draft.values.pairByPosition) {
    const message = `${partialTable[0].name} and ${firstFile.name} share only some column names. Change the coordinates, or pair them by position.`;
    return { tables, isPartial: true, problem: { file: partialTable[0], message } };
  }
  const sortByName = (columns) => columns.toSorted((a, b) => names.indexOf(normalizeName(a)) - names.indexOf(normalizeName(b)));
  tables = tables.map((table) => [table[0], countShared(table) === names.length ? sortByName(table[1]) : table[1]]);
  return { tables, isPartial: Boolean(partialTable), method: others.every((table) => countShared(table) === names.length) ? "name" : "position" };
}

// Whether the service would pair these tables in the same way without a list of columns.
export const isDefaultPairing = ({ tables, isPartial }) => !isPartial && tables.every(([file, columns]) => columns.length === listColumns(file.dataset).length);
