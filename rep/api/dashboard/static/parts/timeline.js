// A workload's events as lanes, one for each container, on a shared axis.

import { h } from "../dom.js";
import { capital, clock, count, elapsed, toMs } from "../format.js";
import { inOrder, tone } from "./basics.js";

const MAX_LANES = 16;
const ENDS = ["stopped", "crashed", "succeeded", "failed", "cancelled", "removed"];

/** Groups events into a lane for each container. A wait for a cell starts the next one's lane. */
function lanesOf(events, indexes) {
  const [lanes, latest] = [[], new Map()];
  for (const event of events) {
    if (event.kind === "lrp" && event.index === null) continue;
    const waiting = `index ${event.index}`;
    const key = event.instance_guid || waiting;
    let lane = latest.get(key) ?? (ENDS.includes(event.status) ? null : latest.get(waiting));
    if (lane?.ended && event.kind === "lrp") continue;
    if (!lane || lane.ended) lanes.push((lane = { index: event.index, events: [] }));
    if (latest.get(waiting) === lane) latest.delete(waiting);
    latest.set(key, lane);
    lane.events.push(event);
    lane.cell = event.cell_id || lane.cell;
    lane.ended = ENDS.includes(event.status);
  }
  // An index that was scaled away before it had a cell leaves no event.
  return lanes.filter((lane) => lane.cell || lane.index === null || lane.index < indexes);
}

export function timeline(newestFirst, { instances }, nowMs) {
  const timed = newestFirst.map((event) => ({ ...event, at_ms: toMs(event.at) }));
  const all = lanesOf(timed.toReversed(), instances);
  const lanes = all.slice(-MAX_LANES).sort((a, b) => a.index - b.index);
  if (!lanes.length) return null;
  const start = Math.min(...lanes.map((lane) => lane.events[0].at_ms));
  const end = Math.max(...lanes.map((lane) => (lane.ended ? lane.events.at(-1).at_ms : nowMs)));
  const share = (ms) => `${(100 * ms) / Math.max(1, end - start)}%`;

  const span = (event, position, events) => {
    const final = ENDS.includes(event.status);
    const length = final ? 0 : (events[position + 1]?.at_ms ?? end) - event.at_ms;
    return h("i", {
      key: event.id,
      class: `${final ? "end" : "span"} ${tone(event.status)}`,
      title: `${capital(event.status)} at ${clock(event.at_ms)}${final ? "" : `, for ${elapsed(length)}`}`,
      "--from": share(event.at_ms - start),
      "--share": share(length),
    });
  };
  const lane = ({ index, cell, events }) =>
    h(
      ".lane",
      { key: events[0].id },
      h("span.name", h("b", index === null ? "Task" : `#${index}`), " ", cell ?? "no cell"),
      h(".spans", events.map(span)),
    );
  const legendItem = ([status]) => h("span", h("i.dot", { class: tone(status) }), capital(status));
  const seen = Object.fromEntries(lanes.flatMap((each) => each.events.map((e) => [e.status, 1])));
  return h(
    "figure.timeline",
    { role: "img", "aria-label": "The events below, as a chart" },
    lanes.map(lane),
    h(".axis", h("span", clock(start)), h("span", elapsed(end - start)), h("span", clock(end))),
    h(
      "p.legend",
      inOrder(seen).map(legendItem),
      all.length > lanes.length && h("span", `The latest ${count(lanes.length, "container")}`),
    ),
  );
}
