// Entry point: shows the page that the URL's fragment names.

import { createError, createHeading, getElement, replaceContent } from "./dom.js";
import { addLocalFiles, markInterruptedUploads } from "./files.js";
import { showFormPage } from "./form.js";
import { showJobPage } from "./job_page.js";
import { cancelJob } from "./jobs.js";
import { showCollectionPage, showDatasetPage, showDocumentPage, showListPage, showModelPage } from "./resource_pages.js";
import { fetchJson } from "./service.js";
import { getApiKey, listPendingCancels, session, signOut } from "./state.js";

// A page receives its element, a signal that aborts when the user leaves it, and the pattern's groups.
const ROUTES = [
  [/^(jobs|datasets|collections|models)$/, showListPage],
  [/^jobs\/(\w+)$/, showJobPage],
  [/^datasets\/(\w+)$/, showDatasetPage],
  [/^models\/(\w+)$/, showModelPage],
  [/^collections\/(\w+)$/, showCollectionPage],
  [/^collections\/(\w+)\/([^/\\?]+)$/, showDocumentPage],
  [/^/, showFormPage],
];
let navigation = new AbortController();

async function showPage() {
  navigation.abort();
  const { signal } = (navigation = new AbortController());
  const [path, page] = [location.hash.slice(2), getElement("page")];
  const [pattern, show] = ROUTES.find(([candidate]) => candidate.test(path));
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${path.split("/")[0]}` ? "page" : null;
  page.replaceChildren();
  scrollTo(0, 0);
  try {
    await show(page, signal, ...path.match(pattern).slice(1));
  } catch (error) {
    if (!signal.aborted) replaceContent(page, createHeading(error.status === 404 ? "Not found" : "Error"), createError(error.message));
  }
}

// Each page's heading takes the focus, so that the keyboard and a screen reader start there.
function announcePage() {
  const heading = document.querySelector("h1");
  document.title = `${heading?.textContent ?? "Loading"} · slicewise`;
  if (document.activeElement === document.body || document.activeElement.closest("nav")) heading?.focus({ preventScroll: true });
}

function addDroppedFiles(event) {
  event.preventDefault();
  addLocalFiles(event.dataTransfer.files);
  location.hash = "#/";
}

markInterruptedUploads();
new MutationObserver(announcePage).observe(getElement("page"), { childList: true });
Object.assign(getElement("sign-out"), { hidden: !getApiKey(), onclick: signOut });
Object.assign(window, { onhashchange: showPage, ondrop: addDroppedFiles, ondragover: (event) => event.preventDefault() });
for (const jobId of listPendingCancels()) cancelJob(jobId);
session.info = await fetchJson("info");
showPage();
