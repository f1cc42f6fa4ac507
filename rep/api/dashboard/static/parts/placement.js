// Why work was or was not placed: a summary, and every check on every cell.

import { h } from "../dom.js";
import { count, number, toMs } from "../format.js";
import { ago, callout, cellName, facts, nothing, pill } from "./basics.js";
import { filterBox, pager, stateFilter, table, toolbar } from "./lists.js";

const score = (value) => String(Number(value.toFixed(4)));

const terms = (list) => list.map(({ name, value }) => `${name} ${score(value)}`);

export function placement(found, query, nowMs) {
  const [headline, ...lines] = found.summary;
  const when = (ns) => ns > 0 && ago(toMs(ns), nowMs);
  const reason = ({ reason, hard, cells }) =>
    h("div", reason, h("span.soft", ` (${hard ? "" : "soft, "}${count(cells, "cell")})`));
  const failure = ({ name, method, error, blocking }) =>
    h(
      "div",
      `${name}.${method}: ${error}`,
      h("span.soft", blocking ? " (blocks placement)" : " (skipped)"),
    );
  return [
    h(
      ".summary",
      callout(
        found.placed ? "good" : "warn",
        h(
          "div",
          h("strong", headline),
          lines.map((line) => h("p", line)),
        ),
      ),
      facts(
        ["Decided", when(found.decided_at)],
        ["First failed", when(found.first_failed_at)],
        ["Attempts", found.attempts && number(found.attempts)],
        ["Nearest miss", found.nearest_miss && cellName(found.nearest_miss)],
        ["Request id", found.request_id && h("code", found.request_id)],
        ["Unmet", found.reasons.map(reason), "wide"],
        ["Plug-in failures", found.plugin_failures.map(failure), "wide"],
      ),
    ),
    found.considered
      ? [
          toolbar(filterBox("Filter cells", query), stateFilter(found.statuses, query)),
          matrix(found),
          pager(found.cells),
        ]
      : h("p.none", "That auction's view of the cells is no longer kept."),
  ];
}

/** A table with a row for each cell and a column for each check. */
function matrix({ columns, cells, nearest_miss }) {
  const name = (cell) => [
    h(".named", cellName(cell.cell_id), cell.cell_id === nearest_miss && h("span.tag", "Nearest")),
    h("p.faint", cell.zone),
  ];
  const outcome = (cell) => [pill(cell.verdict), cell.reason && h("p.soft", cell.reason)];
  const scored = (cell) =>
    cell.score === null
      ? nothing()
      : [
          h("b", score(cell.score)),
          terms(cell.terms.filter((t) => t.value)).map((t) => h("p.soft", t)),
        ];
  const fails = (position) => cells.rows.some((cell) => cell.checks[position]?.passed === false);
  const checkColumn = ({ name, hard, wanted }, position) => [
    [h("code", name), !hard && h("span.tag", "Soft"), h("p", wanted && `wants ${wanted}`)],
    (cell) => (cell.checks[position] ? check(cell.checks[position], wanted) : nothing()),
    fails(position) ? "check telling" : "check",
  ];
  const checks = columns.map(checkColumn);
  const all = [
    ["Cell", name, "pinned"],
    ["Verdict", outcome, "verdict"],
    cells.rows.some((cell) => cell.score !== null) && ["Score", scored],
    // What failed somewhere comes first, where it is seen without scrolling.
    ...checks.filter((_, position) => fails(position)),
    ...checks.filter((_, position) => !fails(position)),
  ];
  return h(
    ".matrix",
    table("Checks on each cell", all, cells.rows, (cell) => cell.cell_id),
  );
}

function check({ passed, hard, wanted, found, holder }, usuallyWanted) {
  const [look, sign, word] = passed
    ? ["good", "✓", "passed"]
    : [hard ? "bad" : "warn", "✕", "failed"];
  return h(
    ".outcome",
    { class: `${look} ${word}` },
    h("span.sign", { role: "img", "aria-label": word }, sign),
    h(
      "div",
      !(holder && found === "held") && found,
      wanted !== usuallyWanted && h("p", `wants ${wanted}`),
      holder && h("p", "held by ", h("b", holder)),
    ),
  );
}
