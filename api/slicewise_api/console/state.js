// All state of the console. The browser stores it for each API key, so a reload loses nothing.

const API_KEY_ITEM = "slicewise-key";
const MAX_RUN_COUNT = 200;

export const getApiKey = () => sessionStorage.getItem(API_KEY_ITEM);

const keyHash = [...(getApiKey() ?? "")].reduce((hash, character) => (Math.imul(hash, 31) + character.codePointAt(0)) >>> 0, 0);
const prefix = `slicewise-${keyHash}-`;
const listItemNames = (kind) => Object.keys(localStorage).filter((name) => name.startsWith(prefix + kind));
const readItem = (name) => JSON.parse(localStorage.getItem(name));

function writeItem(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
  } catch {
    localStorage.removeItem(name); // the storage is full; the service still has every job and file
  }
}

// The form: its task, its files, the file or files of each input, and the text of each option.
export const draft = { task: "distance", files: [], inputs: {}, values: {}, openSections: {}, ...readItem(`${prefix}draft`) };

// What the service last reported, and the form's last error. None of it is stored.
export const session = { info: null, models: [], collections: [], error: null, isSubmitting: false };

export const changes = new EventTarget();

export const saveDraft = () => writeItem(`${prefix}draft`, draft);

// Call it after a change to `draft` or `session` that the page must show.
export function commitChange() {
  saveDraft();
  changes.dispatchEvent(new Event("change"));
}

// A run is the request of one job, with the names that explain it. Each is its own item, so that tabs do not overwrite each other's.
export const getRun = (jobId) => readItem(`${prefix}run-${jobId}`);

export function saveRun(jobId, run) {
  const names = listItemNames("run-").sort((a, b) => readItem(b).time - readItem(a).time);
  for (const name of names.slice(MAX_RUN_COUNT)) localStorage.removeItem(name);
  writeItem(`${prefix}run-${jobId}`, { ...run, time: Date.now() });
}

export const listPendingCancels = () => listItemNames("cancel-").map(readItem);
export const addPendingCancel = (jobId) => writeItem(`${prefix}cancel-${jobId}`, jobId);
export const removePendingCancel = (jobId) => localStorage.removeItem(`${prefix}cancel-${jobId}`);

export function signIn(apiKey) {
  sessionStorage.setItem(API_KEY_ITEM, apiKey);
  location.reload();
}

export function signOut() {
  for (const name of listItemNames("")) localStorage.removeItem(name);
  sessionStorage.removeItem(API_KEY_ITEM);
  location.replace(location.pathname);
}
