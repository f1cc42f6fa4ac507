// Calls to the cluster: its views under /ui, and the public /api for every change.

import { search } from "./address.js";

const TIMEOUT_MS = 10_000;

/** The cluster did not answer. */
export class Away extends Error {}

/** The cluster answered, and said why not. */
export class Refused extends Error {}

async function call(path, options = {}) {
  let response, text;
  try {
    response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
    text = await response.text();
  } catch {
    throw new Away("the cluster is not answering");
  }
  if (response.ok) return text;
  let reason = `the cluster answered with status ${response.status}`;
  try {
    reason = JSON.parse(text).error ?? reason;
  } catch {
    // Not ours, so perhaps a proxy's, with nothing behind it.
    if (response.status > 501) throw new Away(reason);
  }
  throw new Refused(reason);
}

export const view = async (name, query = {}) => JSON.parse(await call(`/ui/${name}${search(query)}`));

export const apiPath = (...parts) => `/api/${parts.map(encodeURIComponent).join("/")}`;

export function change(method, parts, body) {
  const json = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return call(apiPath(...parts), { method, ...json });
}
