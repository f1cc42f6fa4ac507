// One LRP or task: its state, its buttons, and a tab for each kind of detail.

import { link, workloadLink } from "../address.js";
import { Refused, view } from "../api.js";
import { h } from "../dom.js";
import { capital, elapsed, limit, number, sentence } from "../format.js";
import { workloadActions } from "../parts/actions.js";
import { ago, callout, cellName, facts, heading, kindTag, pill, tone } from "../parts/basics.js";
import { due } from "../parts/evacuation.js";
import { progress, route } from "../parts/workloads.js";
import { TABS } from "./workload_tabs.js";

export const [title, section, parent] = ["Workload", "workloads", "#/workloads"];

const MAX_LINES = 8;
const TABS_OF = {
  lrp: ["instances", "timeline", "output", "usage", "versions", "placement"],
  task: ["output", "timeline", "usage", "versions", "placement"],
};

export async function load({ section, name: guid, tab: named, query }) {
  const kind = section === "tasks" ? "task" : "lrp";
  const tab = TABS_OF[kind].includes(named) ? named : TABS_OF[kind][0];
  const refused = (error) =>
    error instanceof Refused ? { problem: error.message } : Promise.reject(error);
  const [work, detail] = await Promise.all([
    view("workload", { kind, guid }),
    TABS[tab].load({ kind, guid }, query).catch(refused),
  ]);
  return { ...work, tab, detail };
}

export function draw(work, { query }) {
  const { kind, tab, detail } = work;
  const explained = tab === "placement" && work.status === "unplaced" && detail.summary;
  const tabLink = (name) =>
    h(
      "a",
      { href: workloadLink(work, name), "aria-current": name === tab && "page" },
      capital(name),
    );
  return [
    heading({
      trail: ["Workloads", parent],
      title: work.guid,
      beside: [kindTag(kind), pill(work.status)],
      actions: workloadActions(work),
    }),
    work.deadline > 0 && deadline(work),
    work.reason && !explained && reason(work),
    h("section.panel", definition(work, work.cluster.now_ms)),
    h("nav.tabs", { "aria-label": "Details" }, TABS_OF[kind].map(tabLink)),
    h(
      "section.panel",
      { key: tab },
      detail.problem ? h("p.none", sentence(detail.problem)) : TABS[tab].draw(detail, work, query),
    ),
  ];
}

function reason(work) {
  let [tab, text] = ["timeline", "See the timeline"];
  if (work.failure) [tab, text] = ["versions", "See the versions"];
  if (work.status === "unplaced") [tab, text] = ["placement", "See why"];
  const more = work.tab !== tab && h("a", { href: workloadLink(work, tab) }, text);
  const standIn = work.failure && ` The newest version failed, so version ${work.fallback} stays.`;
  const said = h("span", standIn ? [sentence(work.reason), standIn] : work.reason);
  return callout(work.failure ? "bad" : tone(work.status), said, more);
}

function deadline(work) {
  const what = work.kind === "lrp" ? "the instances that have not moved" : "it if it still runs";
  return callout(
    "warn",
    h("span", `At ${due(work.deadline, work.cluster.now_ms)}, an evacuation stops ${what}.`),
    h("a", { href: link(["cells"], { state: "evacuating" }) }, "See the evacuation"),
  );
}

/** Draws the first few of `total` items, and says how many are left out. */
function someOf(total, first, draw) {
  const more = total - first.length;
  return [...first.map(draw), ...(more > 0 ? [h("p.soft", `And ${number(more)} more`)] : [])];
}

const codeLines = (texts) =>
  someOf(texts.length, texts.slice(0, MAX_LINES), (text) => h("div", h("code", text)));

function definition(work, nowMs) {
  const lrp = work.kind === "lrp";
  const routed = lrp && !work.addresses.length; // Otherwise it does not speak HTTP.
  return facts(
    ["Running", lrp && progress(work)],
    ["Instances", work.global && "one on each matching cell"],
    ["Routes", routed && someOf(work.host_count, work.hosts, (host) => h("div", route(host)))],
    ["Addresses", codeLines(work.addresses)],
    ["Names in the cluster", codeLines(work.names)],
    ["Cell", work.cell_id && cellName(work.cell_id)],
    ["Created", !lrp && ago(work.created_ms, nowMs)],
    ["Took", work.ended_ms && elapsed(work.ended_ms - work.created_ms)],
    ["Memory", limit(work.memory_mb)],
    ["Disk", limit(work.disk_mb)],
    ["Ports", work.ports?.join(", ")],
    ["Volumes", codeLines(work.volumes)],
    ["Secrets", codeLines(work.secrets)],
    ["Root filesystem", work.rootfs],
    ["Domain", work.domain],
    ["Command", someOf(work.command_count, work.commands, (command) => h("pre", command))],
    ["Result", work.result && h("pre", work.result), "wide"],
  );
}
