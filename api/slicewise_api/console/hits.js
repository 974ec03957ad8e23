// The results of a search and of a classification.

import { createElement, createLink, createText } from "./dom.js";
import { formatPercentage, formatValue } from "./format.js";

const MAX_QUERY_COUNT = 50;
const MAX_HIT_COUNT = 100;
const MAX_MATCH_COUNT = 6;
const MAX_SCANNED_CHARACTERS = 100_000;
const EXCERPT_TOKENS = 90; // words, and the gaps between them
const MIN_MASS_FRACTION = 0.1; // of a hit's largest match

// A query from a file has no text in the request, and shifts the indices of none that were typed.
function describeQuery(run, index) {
  const query = run?.request.queries[index];
  return typeof query === "string" ? `“${query}”` : `Query ${index + 1}`;
}

function listMainMatches(hit) {
  const matches = (hit.matches ?? []).toSorted((a, b) => b.mass - a.mass);
  return matches.filter(({ mass }) => mass >= MIN_MASS_FRACTION * matches[0].mass).slice(0, MAX_MATCH_COUNT);
}

// The passage with the most matched words, which are marked.
function createExcerpt(text, matches) {
  const words = new Set(matches.map(({ word }) => word));
  const tokens = text.slice(0, MAX_SCANNED_CHARACTERS).split(/([\p{L}\p{M}\p{N}_]+)/u);
  const isMatch = (token) => words.has(token.normalize("NFKC").toLowerCase());
  const countMatches = (start) => new Set(tokens.slice(start, start + EXCERPT_TOKENS).filter(isMatch).map((token) => token.toLowerCase())).size;
  const starts = Array.from({ length: Math.ceil(tokens.length / 30) }, (_, index) => 30 * index);
  const start = starts.reduce((best, other) => (countMatches(other) > countMatches(best) ? other : best));
  const nodes = tokens.slice(start, start + EXCERPT_TOKENS).map((token) => (isMatch(token) ? createElement("mark", {}, token) : token.slice(0, 200)));
  return createElement("p", {}, start > 0 && "…", nodes, start + EXCERPT_TOKENS < tokens.length && "…");
}

function createHit(hit, run) {
  const matches = listMainMatches(hit);
  const facts = [hit.label, hit.score === null ? `distance ${formatValue(hit.distance)}` : `score ${formatValue(hit.score)}`, ...Object.entries(hit.metadata ?? {}).map(([name, value]) => `${name}: ${value}`)];
  const title = hit.text?.trim().split("\n")[0].slice(0, 80) || hit.id;
  const pairs = matches.map(({ query_word: queryWord, word }) => (queryWord === word ? word : `${queryWord} → ${word}`));
  return createElement(
    "li",
    {},
    run ? createLink(title, `#/collections/${run.request.collection}/${encodeURIComponent(hit.id)}`) : createElement("strong", {}, title),
    createText([`ID ${hit.id}`, ...facts.filter((fact) => fact !== null)].join(" · "), "hint"),
    hit.text && hit.text.trim() !== title && createExcerpt(hit.text, matches),
    pairs.length > 0 && createText(`Matched: ${pairs.join(", ")}`, "hint"),
  );
}

function createQueryList(items, run, warnings, createItem) {
  const messages = warnings.map((warning) => warning.replace(/^queries\[(\d+)\]/, (_, index) => describeQuery(run, Number(index))).replace(/^filter\./, "The filter on "));
  return [
    messages.map((message) => createText(message, "notice")),
    createElement("div", { id: "queries" }, items.slice(0, MAX_QUERY_COUNT).map(createItem)),
    items.length > MAX_QUERY_COUNT && createText(`These are the first ${MAX_QUERY_COUNT} queries. The downloads have all of them.`, "hint"),
  ];
}

export function createSearchView(result, run) {
  return createQueryList(result.results, run, result.warnings ?? [], (hits, index) => [
    createElement("h2", {}, describeQuery(run, index)),
    hits.length ? createElement("ol", { className: "hits" }, hits.slice(0, MAX_HIT_COUNT).map((hit) => createHit(hit, run))) : createText("No hits.", "hint"),
  ]);
}

export function createClassificationView(result, run) {
  return createQueryList(result.labels, run, result.warnings ?? [], (label, index) => [
    createElement("h2", {}, `${label ?? "No label"}`),
    createText(describeQuery(run, index) + (label === null ? "" : `: ${formatPercentage(result.confidences[index])} of the vote of its ${result.k} nearest documents`), "hint"),
  ]);
}
