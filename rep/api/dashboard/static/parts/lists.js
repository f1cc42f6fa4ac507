// Tables, and the controls that filter and page them. Each control only changes the address.

import { changed, refine } from "../address.js";
import { h } from "../dom.js";
import { capital, number, sum } from "../format.js";
import { inOrder, tone } from "./basics.js";

/** A table of `rows`. A column is `[title, row => content, class]`, or nothing. */
export function table(label, columns, rows, keyOf, none = "Nothing matches.") {
  if (!rows.length) return h("p.none", none);
  const present = columns.filter(Boolean);
  const cells = (row) => present.map(([, show, name]) => h("td", { class: name }, show(row)));
  return h(
    ".scroller",
    h(
      "table",
      { "aria-label": label },
      h(
        "thead",
        h(
          "tr",
          present.map(([title, , name]) => h("th", { scope: "col", class: name }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
      ),
    ),
  );
}

export const toolbar = (...controls) => h(".toolbar", controls);

export const filterBox = (label, query) =>
  h("input.filter", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    maxlength: 300,
    spellcheck: "false",
    value: query.q,
    oninput: (event) => refine({ q: event.target.value }),
  });

/** A drop-down that sets the query's `name`. `options` are `[value, text]` pairs. */
export const chooser = (label, name, query, options) =>
  h(
    "select",
    {
      key: name,
      "aria-label": label,
      value: query[name],
      onchange: (event) => refine({ [name]: event.target.value }),
    },
    options.map(([value, text]) => h("option", { key: value, value }, text)),
  );

/** A link for each status, with its count. It sets the query's `state`. */
export function stateFilter(counts, query) {
  const chosen = query.state ?? "";
  const choice = ([state, n]) =>
    h(
      "a",
      { key: state, href: changed({ state }), "aria-current": state === chosen && "true" },
      state && h("i.dot", { class: tone(state) }),
      capital(state || "all"),
      " ",
      h("span.faint", number(n)),
    );
  const states = [["", sum(counts)], ...inOrder({ [chosen]: 0, ...counts })];
  return h("nav.choices", { "aria-label": "Filter by state" }, states.map(choice));
}

/** A button that changes the query. With no `changes` it stays, disabled, to keep the focus. */
export const step = (text, changes) =>
  h(
    "button.button",
    {
      "aria-disabled": String(!changes),
      onclick: () => changes && location.assign(changed(changes)),
    },
    text,
  );

export const pager = ({ rows, total, page, pages, start }) =>
  pages > 1 &&
  h(
    "footer.pager",
    h("span", `${number(start + 1)}–${number(start + rows.length)} of ${number(total)}`),
    step("First", page > 1 && { page: null }),
    step("Previous", page > 1 && { page: page - 1 }),
    step("Next", page < pages && { page: page + 1 }),
    step("Last", page < pages && { page: pages }),
  );
