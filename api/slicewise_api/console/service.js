// Requests to the REST API. They are retried through an outage, and a 401 asks for the API key.

import { createButton, createElement, getElement } from "./dom.js";
import { getApiKey, signIn } from "./state.js";

export const BASE_URL = new URL(".", document.baseURI).href.replace(/\/$/, "");
export const catalogue = await (await fetch(new URL("catalogue.json", import.meta.url))).json();

const OUTAGE_STATUSES = [502, 503, 504];
const RETRY_MILLISECONDS = 1000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const createRandomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// It never resolves, because signing in reloads the page.
function promptForApiKey() {
  const dialog = getElement("api-key-dialog");
  getElement("api-key-error").hidden = !getApiKey();
  dialog.onsubmit = () => signIn(getElement("api-key").value);
  dialog.showModal();
  return new Promise(() => {});
}

async function fetchUnlessUnavailable(url, options) {
  try {
    const response = await fetch(url, options);
    return OUTAGE_STATUSES.includes(response.status) ? null : response;
  } catch {
    options.signal?.throwIfAborted();
    return null;
  }
}

// An error response throws an Error with its `status` and its field `errors`. A POST must be safe to repeat, unless `retries` is false.
export async function sendRequest(path, { headers, retries = true, ...options } = {}) {
  const authorization = getApiKey() ? { Authorization: `Bearer ${getApiKey()}` } : {};
  for (;;) {
    const response = await fetchUnlessUnavailable(`${BASE_URL}/v1/${path}`, { ...options, headers: { ...headers, ...authorization } });
    if (!response && !retries) throw new Error("The service is unavailable, or closed the connection.");
    getElement("outage").hidden = Boolean(response);
    if (response?.ok) return response;
    if (response?.status === 401) await promptForApiKey();
    if (response) {
      const problem = await response.json().catch(() => ({ detail: `${response.status} ${response.statusText}` }));
      throw Object.assign(new Error(problem.detail), { status: response.status, errors: problem.errors });
    }
    await sleep(RETRY_MILLISECONDS);
  }
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();
export const fetchBlob = async (path, options) => (await sendRequest(path, options)).blob();

export function createDownloadButton(text, path, fileName) {
  return createButton(text, async () => {
    const link = createElement("a", { href: URL.createObjectURL(await fetchBlob(path)), download: fileName });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}
