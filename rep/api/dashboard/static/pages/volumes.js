// The named volumes, and what uses each.

import { link } from "../address.js";
import { read, view } from "../api.js";
import { h } from "../dom.js";
import { toMs } from "../format.js";
import { volumeRemoval } from "../parts/actions.js";
import { ago, empty, heading } from "../parts/basics.js";
import { pager, table } from "../parts/lists.js";

export const [title, section] = ["Volumes", "volumes"];

const PAGE_SIZE = 50;

export async function load() {
  const [{ cluster }, volumes] = await Promise.all([view("cluster"), read("/api/volumes")]);
  return { cluster, volumes };
}

export function draw({ cluster, volumes }, { query }) {
  const pages = Math.ceil(volumes.length / PAGE_SIZE);
  const page = Math.max(1, Math.min(Number.parseInt(query.page, 10) || 1, pages));
  const start = (page - 1) * PAGE_SIZE;
  const rows = volumes.slice(start, start + PAGE_SIZE);
  const user = (q, i) => [i > 0 && ", ", h("a", { href: link(["workloads"], { q }) }, q)];
  const users = ({ used_by: names }) =>
    names?.length ? [h("span.cramped", "Used by "), names.map(user)] : h("span.soft", "Not in use");
  const created = ({ created_at: ns }) =>
    ns > 0 && [h("span.cramped", "Created "), ago(toMs(ns), cluster.now_ms)];
  const columns = [
    ["Name", (volume) => h("b", volume.name), "clipped"],
    ["Used by", users, "grow wraps"],
    ["In Docker", (volume) => h("code", volume.engine_name), "clipped optional"],
    ["Created", created],
    [h("span.unseen", "Actions"), volumeRemoval, "right"],
  ];
  return [
    heading({ title }),
    h(
      "section.panel",
      rows.length ? table("Volumes", columns, rows, (volume) => volume.name) : none(cluster),
      pager({ rows, total: volumes.length, page, pages, start }),
    ),
  ];
}

const none = ({ backend }) =>
  backend === "process"
    ? empty("No volumes", "The process backend has none. They need Docker.")
    : empty(
        "No volumes yet",
        "A volume is made when a workload first names it, and outlives the workload.",
        h("code", "volumes: [data:/var/lib/db]"),
      );
