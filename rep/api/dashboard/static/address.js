// Everything that a page shows is in the address, after the `#`, so that any view can be linked to.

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

export function search(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const link = (parts, query = {}) =>
  `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}${search(query)}`;

export const cellLink = (id) => link(["cells", id]);

export const workloadLink = ({ kind, guid }, tab, query) => link([`${kind}s`, guid, tab], query);

/** This page with another filter, which starts again from the first row. */
export function changed(changes) {
  const { path, query } = here();
  return `#/${path}${search({ ...query, page: null, ...changes })}`;
}

/** For typing, which should not fill the browser's history. */
export const refine = (changes) => location.replace(changed(changes));
