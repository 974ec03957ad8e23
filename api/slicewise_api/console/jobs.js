// Submits and cancels jobs, and describes their state.

import { formatDuration } from "./format.js";
import { catalogue, createRandomKey, fetchJson, sendRequest } from "./service.js";
import { addPendingCancel, listPendingCancels, removePendingCancel, saveRun } from "./state.js";

export const isUnfinished = (job) => job.state === "queued" || job.state === "running";
export const describeInputs = (job) => [...new Set(Object.values(job.inputs))].join(", ");

// Returns [path, body]. The path parameters move from the request to the path.
export function resolveRoute({ task, request }) {
  const body = { ...request };
  const path = catalogue.operations[task].route.replace(/{(\w+)}/g, (_, name) => {
    delete body[name];
    return encodeURIComponent(request[name]);
  });
  return [path, body];
}

// Starts the job of a run, and opens its page. The key makes a retry start no second job.
export async function submitRun(run) {
  const [path, body] = resolveRoute(run);
  const job = await fetchJson(path, { method: "POST", body: JSON.stringify(body), headers: { Prefer: "respond-async", "Idempotency-Key": createRandomKey() } });
  saveRun(job.id, run);
  location.hash = `#/jobs/${job.id}`;
}

// The cancellation is stored until the service has answered, so it survives an outage and a reload.
export async function cancelJob(jobId) {
  addPendingCancel(jobId);
  try {
    await sendRequest(`jobs/${jobId}/cancel`, { method: "POST" });
  } catch (error) {
    if (error.status !== 404) throw error;
  }
  removePendingCancel(jobId);
}

export function describeJobState(job) {
  if (!isUnfinished(job)) return `${job.state} after ${formatDuration((new Date(job.finished_at) - new Date(job.created_at)) / 1000)}`;
  if (listPendingCancels().includes(job.id)) return "cancelling";
  if (!job.progress) return job.state;
  const elapsedSeconds = (Date.now() - new Date(job.started_at)) / 1000;
  return `running, ${Math.floor(100 * job.progress)}%, about ${formatDuration(elapsedSeconds * (1 / job.progress - 1))} left`;
}
