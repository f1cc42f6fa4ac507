// Every LRP and task, a page at a time.

import { view } from "../api.js";
import { h } from "../dom.js";
import { heading } from "../parts/basics.js";
import { chooser, filterBox, pager, stateFilter, toolbar } from "../parts/lists.js";
import { firstSteps, workloadTable } from "../parts/workloads.js";

export const [title, section, parent] = ["Workloads", "workloads", "#/workloads"];

const KINDS = [
  ["", "LRPs and tasks"],
  ["lrp", "LRPs"],
  ["task", "Tasks"],
];

export const load = ({ query }) => view("workloads", query);

export function draw(list, { query }) {
  const untouched = !(list.total || query.q || query.kind || query.state);
  return [
    heading({ title }),
    h(
      "section.panel",
      toolbar(
        filterBox("Filter by name or instance", query),
        chooser("Kind", "kind", query, KINDS),
        stateFilter(list.statuses, query),
      ),
      untouched ? firstSteps(list.cluster) : workloadTable(list.rows, list.cluster.now_ms),
      pager(list),
    ),
  ];
}
