// The buttons that change the cluster.

import { change } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { confirm } from "./dialog.js";
import { evacuationOf, forecast } from "./evacuation.js";

const MAX_INT32 = 2 ** 31 - 1;

const button = (question) =>
  h(
    "button.button",
    {
      key: question.verb,
      class: question.danger && "wary",
      "aria-label": question.label,
      onclick: () => confirm(question),
    },
    question.verb,
  );

export function workloadActions(work) {
  return work.kind === "lrp" ? lrpActions(work) : taskActions(work);
}

function lrpActions({ guid, instances: wanted, global }) {
  const scale = (instances) => change("PATCH", ["lrps", guid], { instances });
  const input = { name: "instances", type: "number", min: 0, max: MAX_INT32, required: true };
  // A global service has no Scale or Stop: the auctioneer sets its count, and would undo them.
  return [
    !global &&
      button({
        verb: "Scale",
        title: `Scale ${guid}`,
        text: `It has ${count(wanted, "instance")}. Scaling down stops the highest indexes.`,
        field: h("label.field", "Instances", h("input", { ...input, defaultValue: wanted })),
        act: async ({ instances }) => {
          await scale(Number(instances));
          return `Scaling ${guid} to ${count(Number(instances), "instance")}`;
        },
      }),
    wanted > 0 &&
      button({
        verb: "Restart",
        title: `Restart ${guid}?`,
        text: "Its instances are replaced a few at a time.",
        act: () => change("POST", ["lrps", guid, "restart"]).then(() => `Restarting ${guid}`),
      }),
    wanted > 0 &&
      !global &&
      button({
        verb: "Stop",
        danger: true,
        title: `Stop ${guid}?`,
        text: `This stops ${count(wanted, "instance")} and keeps the definition. Scale it to start it again.`,
        act: () => scale(0).then(() => `Stopping ${guid}`),
      }),
    removal(guid, "This stops its instances and deletes its definition.", () =>
      change("DELETE", ["lrps", guid]),
    ),
  ];
}

function taskActions({ guid, ended_ms }) {
  const post = (verb) => change("POST", ["tasks", guid, verb]);
  if (ended_ms) {
    return removal(guid, "This deletes its record and its output.", () => post("remove"));
  }
  return button({
    verb: "Stop",
    danger: true,
    title: `Stop ${guid}?`,
    text: "The task is cancelled, and does not run again.",
    act: () => post("cancel").then(() => `Stopping ${guid}`),
  });
}

const removal = (guid, text, remove) =>
  button({
    verb: "Remove",
    danger: true,
    title: `Remove ${guid}?`,
    text,
    act: async () => {
      const asked = location.hash;
      await remove();
      if (location.hash === asked) location.assign("#/workloads");
      return `Removed ${guid}`;
    },
  });

export const rollback = ({ guid, kind }, { number, state }) =>
  button({
    verb: "Roll back",
    label: `Roll back to version ${number}`,
    title: `Roll ${guid} back to version ${number}?`,
    danger: state === "failed",
    text:
      (state === "failed" ? "That version failed. " : "") +
      (kind === "lrp"
        ? "Its definition, image and files become a new version, with today's number of instances. Data in volumes stays as it is."
        : "The task runs again, with that version's definition, image and files."),
    act: async () => {
      const reply = await change("POST", ["versions", guid, "rollback"], undefined, { to: number });
      return JSON.parse(reply).outcome === "unchanged"
        ? `${guid} is the same as version ${number} already`
        : `Rolling ${guid} back to version ${number}`;
    },
  });

export const volumeRemoval = ({ name, used_by: users }) =>
  !users?.length &&
  button({
    verb: "Remove",
    label: `Remove ${name}`,
    danger: true,
    title: `Remove the volume ${name}?`,
    text: "This deletes its data for good.",
    act: () => change("DELETE", ["volumes", name]).then(() => `Removed ${name}`),
  });

export function cellActions({ cell_id: id, status }) {
  const start = (said) => () => change("POST", ["cells", id, "start"]).then(() => said);
  if (status === "stopping") return null;
  if (status === "away") {
    return button({
      verb: "Bring back",
      title: `Bring ${id} back?`,
      text: "It takes new work again. Instances that have moved away stay where they are.",
      act: start(`Bringing ${id} back`),
    });
  }
  if (status === "evacuating") {
    return button({
      verb: "Call off",
      title: `Call off the evacuation of ${id}?`,
      text: "It keeps the work that it still has, and takes new work again. Instances that have moved away stay where they are.",
      act: start(`Called off the evacuation of ${id}`),
    });
  }
  return button({
    verb: "Evacuate",
    danger: true,
    title: `Evacuate ${id}?`,
    text:
      "It will take no more work. Instances serve until their replacements run elsewhere, " +
      "and tasks get time to finish. Then the cell leaves the cluster.",
    forecast: () => evacuationOf(id).then(forecast),
    act: () => change("POST", ["cells", id, "evacuate"]).then(() => `Evacuating ${id}`),
  });
}
