// Numbers, dates and durations as text.

const MAX_LIST_ITEMS = 20;
const SECONDS_BY_UNIT = { day: 86400, hour: 3600, minute: 60, second: 1 };

export function formatValue(value) {
  if (Array.isArray(value)) return value.slice(0, MAX_LIST_ITEMS).map(formatValue).join(", ") + (value.length > MAX_LIST_ITEMS ? ", …" : "");
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" && !Number.isInteger(value) ? `${Number(value.toPrecision(4))}` : `${value ?? "–"}`;
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatShape = (shape) => shape.map((size) => size.toLocaleString("en")).join(" × ");
export const formatPercentage = (fraction) => `${Number((100 * fraction).toPrecision(2))}%`;
export const formatDate = (date) => new Date(date).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
export const formatName = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function formatDuration(seconds) {
  const [unit, size] = Object.entries(SECONDS_BY_UNIT).find(([, size]) => seconds >= 1.5 * size) ?? ["second", 1];
  return formatCount(Math.max(1, Math.round(seconds / size)), unit);
}

export const formatTimeUntil = (date) => formatDuration((new Date(date) - Date.now()) / 1000);
