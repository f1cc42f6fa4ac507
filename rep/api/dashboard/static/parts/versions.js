// A workload's versions, newest first, each with a button to go back to it.

import { h } from "../dom.js";
import { capital, toMs } from "../format.js";
import { rollback } from "./actions.js";
import { ago, nothing } from "./basics.js";
import { table } from "./lists.js";

const TONES = {
  current: "good",
  serving: "good",
  starting: "busy",
  waiting: "warn",
  failed: "bad",
};

function summary({ number, changes, rollback_of: earlier }) {
  if (earlier) return `Rolled back to version ${earlier}`;
  if (changes?.length) return `Changed ${changes.join(", ")}`;
  return number === 1 ? "Created" : "Applied again";
}

export function versionTable(versions, work) {
  const shortId = ({ image_id: id }) => id?.replace(/^sha256:/, "").slice(0, 12);
  const columns = [
    ["Version", (each) => h("b", h("span.cramped", "Version "), each.number)],
    ["State", ({ state }) => h("span.pill", { class: TONES[state] ?? "idle" }, capital(state))],
    ["Applied", ({ applied_at: ns }) => (ns ? ago(toMs(ns), work.cluster.now_ms) : nothing())],
    ["Change", (each) => [summary(each), each.reason && h("p.note", each.reason)], "grow wraps"],
    [
      "Image",
      (each) => (shortId(each) ? h("code", { title: each.rootfs }, shortId(each)) : nothing()),
      "optional",
    ],
    [h("span.unseen", "Actions"), (each) => each !== versions[0] && rollback(work, each), "right"],
  ];
  return table("Versions", columns, versions, (each) => each.number);
}
