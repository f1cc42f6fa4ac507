// What an evacuation would stop at its time-out: a warning before it, and a countdown during it.

import { workloadLink } from "../address.js";
import { apiPath, read } from "../api.js";
import { h } from "../dom.js";
import { clock, count, exactDuration, number, toMs } from "../format.js";
import { callout } from "./basics.js";

const MAX_LISTED = 8;

export const evacuationOf = (id) => read(apiPath("cells", id, "evacuation"));

/** A deadline, which is in nanoseconds, as a time of day and the time that is left. */
export const due = (deadline, nowMs) =>
  `${clock(toMs(deadline))}, in ${exactDuration(toMs(deadline) - nowMs)}`;

/** The content of the dialog that asks whether to evacuate. */
export function forecast(found) {
  const { instances, tasks, stranded, timeout_s } = found;
  const holds = `It holds ${count(instances, "instance")} and ${count(tasks, "task")}.`;
  const headline = `Work that is still here after ${exactDuration(1000 * timeout_s)} is stopped.`;
  if (!stranded.length && !tasks) return h("p", `${holds} ${headline}`);
  return callout(stranded.length ? "bad" : "warn", h("div", h("strong", headline), atRisk(found)));
}

/** The note on the page of a cell that is evacuating. `found` is null if it could not be read. */
export function countdown({ evacuation_deadline: deadline }, found, nowMs) {
  return callout(
    found?.stranded.length ? "bad" : "warn",
    h(
      "div",
      h("strong", `Work that is still here at ${due(deadline, nowMs)}, is stopped.`),
      found && atRisk(found),
      h("p", "The cell takes no new work, and leaves once it is empty. Call off undoes this."),
    ),
  );
}

function atRisk({ stranded, tasks }) {
  const item = ({ guid, instances, reason }) =>
    h(
      "li",
      { key: guid },
      `No other cell can take ${count(instances, "instance")} of `,
      h("a", { href: workloadLink({ kind: "lrp", guid }) }, guid),
      reason && `: ${reason}`,
    );
  const more = stranded.length - MAX_LISTED;
  return h(
    "ul",
    stranded.slice(0, MAX_LISTED).map(item),
    more > 0 && h("li", `And ${number(more)} more with nowhere to go`),
    tasks > 0 && h("li", `${count(tasks, "task")} must finish by then, as tasks do not move`),
  );
}
