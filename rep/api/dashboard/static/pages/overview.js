// The cluster at a glance.

import { link } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { count, number, sum } from "../format.js";
import { inOrder, panel } from "../parts/basics.js";
import { eventTable } from "../parts/events.js";
import { resourceTiles, stack, tile } from "../parts/meters.js";
import { firstSteps, workloadTable } from "../parts/workloads.js";
import { zones } from "../parts/zones.js";

export const [title, section] = ["Overview", "overview"];

const INACTIVE = ["succeeded", "failed", "cancelled", "stopped"];
const UNREMARKABLE = ["ready", "running", "succeeded", "stopped", "cancelled"];

export async function load() {
  const [overview, events] = await Promise.all([view("overview"), view("events", { limit: 6 })]);
  return { ...overview, events: events.rows };
}

export function draw({ cells, workloads, events, cluster }) {
  const total = workloads.lrps + workloads.tasks;
  const kinds = `${count(workloads.lrps, "LRP")}, ${count(workloads.tasks, "task")}`;
  const ready = number(cells.statuses.ready ?? 0);
  const active = Object.fromEntries(
    inOrder(workloads.statuses).filter(([status]) => !INACTIVE.includes(status)),
  );
  const all = (list, text) => h("a", { href: link([list]) }, text);
  return [
    h("h1.unseen", title),
    h(
      ".tiles",
      tile(
        "Cells",
        ready,
        `of ${number(sum(cells.statuses))} ready`,
        stack(cells.statuses),
        attentionLinks("cells", cells.statuses) ?? `in ${count(cells.zones.length, "zone")}`,
      ),
      tile(
        "Workloads",
        number(workloads.running),
        `of ${number(sum(active))} running`,
        stack(active),
        attentionLinks("workloads", workloads.statuses) ?? kinds,
      ),
      resourceTiles(cells),
    ),
    zones(cells, cluster.now_ms),
    panel(
      "Workloads",
      total > 0 &&
        all("workloads", total > workloads.rows.length ? `All ${number(total)}` : "All workloads"),
      total ? workloadTable(workloads.rows, cluster.now_ms) : firstSteps(cluster),
    ),
    events.length > 0 && panel("Latest events", all("events", "All events"), eventTable(events)),
  ];
}

/** A link for each status that deserves a look, or null if there is none. */
function attentionLinks(list, statuses) {
  const links = inOrder(statuses)
    .filter(([status]) => !UNREMARKABLE.includes(status))
    .map(([status, n]) =>
      h("a", { key: status, href: link([list], { state: status }) }, `${number(n)} ${status}`),
    );
  return links.length ? links : null;
}
