// Calls to the cluster: its views under /ui, and the public /api for every change.

import { search } from "./address.js";

const VIEW_TIMEOUT_MS = 6000;
const CHANGE_TIMEOUT_MS = 30_000;

/** The cluster did not answer. */
export class Away extends Error {}

/** The cluster answered, and said why not. */
export class Refused extends Error {}

async function call(path, timeoutMs, options) {
  let response, text;
  try {
    response = await fetch(path, { signal: AbortSignal.timeout(timeoutMs), ...options });
    text = await response.text();
  } catch {
    throw new Away("the cluster is not answering");
  }
  if (response.ok) return text;
  let reason = `the cluster answered with status ${response.status}`;
  try {
    reason = JSON.parse(text).error ?? reason;
  } catch {
    // Not our JSON, so perhaps the reply of a proxy that cannot reach the cluster.
    if (response.status > 501) throw new Away(reason);
  }
  throw new Refused(reason);
}

/** Fetches JSON. Tries twice: one dropped request (see index.html) does not mean it is away. */
export async function read(path) {
  const ask = () => call(path, VIEW_TIMEOUT_MS);
  return JSON.parse(
    await ask().catch((error) => (error instanceof Away ? ask() : Promise.reject(error))),
  );
}

export const view = (name, query = {}) => read(`/ui/${name}${search(query)}`);

export const apiPath = (...parts) => `/api/${parts.map(encodeURIComponent).join("/")}`;

/** Sends a change to /api. `parts` are the segments of its path. */
export function change(method, parts, body, query) {
  const json = body && {
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  };
  // Without the limit, the reply about an LRP would list every instance.
  const path = apiPath(...parts) + search({ ...query, limit: 0 });
  return call(path, CHANGE_TIMEOUT_MS, { method, ...json });
}
