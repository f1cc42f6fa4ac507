// Reads and builds the part of the address after the `#`.
// It holds the page, its filters and its tab, so that any view can be linked to.

/** Parses the current address, `#/section/name/tab?query`. */
export function here() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, name = "", tab = ""] = path.split("/").map(decoded);
  return { section, name, tab, path, query: Object.fromEntries(new URLSearchParams(search)) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** A query string, without the values that are empty. */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (parts, query = {}) =>
  `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}${search(query)}`;

export const cellLink = (id) => link(["cells", id]);

export const workloadLink = ({ kind, guid }, tab, query) => link([`${kind}s`, guid, tab], query);

/** The address of this page with its query changed. It starts again from the first row. */
export function changed(changes) {
  const { path, query } = here();
  return `#/${path}${search({ ...query, page: null, ...changes })}`;
}

let refined = null;

/** Changes the query without adding to the browser's history, as typing should not. */
export function refine(changes) {
  location.replace(changed(changes));
  refined = location.href;
}

/** Whether the address is the one that a control last set, and not one reached by Back. */
export const isRefined = () => location.href === refined;
