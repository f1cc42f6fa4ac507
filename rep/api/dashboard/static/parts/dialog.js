// Asks before a change, and stays open with the cluster's reason if it is refused.

import { Away } from "../api.js";
import { h, render } from "../dom.js";
import { sentence } from "../format.js";
import { refresh } from "../live.js";
import { callout } from "./basics.js";

const TOAST_MS = 4000;
let toastTimer;

function toast(text) {
  const place = document.getElementById("toast");
  render(place, h("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(place), TOAST_MS);
}

/**
 * Opens the dialog. `act` gets the form's fields, makes the change, and returns what to say.
 * `forecast`, if given, fetches what the change would lead to. Confirming waits for that.
 */
export async function confirm({ title, text, field, verb, danger, forecast, act }) {
  const dialog = document.getElementById("dialog");
  const stillAsking = () => dialog.open && form.isConnected;
  let busy = Boolean(forecast);
  let outlook = forecast && h("p", "Checking what would happen…");

  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    draw();
    try {
      toast(await act(Object.fromEntries(new FormData(form))));
      if (stillAsking()) dialog.close();
      refresh();
    } catch (error) {
      busy = false;
      const problem =
        error instanceof Away
          ? "The cluster did not answer, so this may or may not have happened"
          : `Could not ${verb.toLowerCase()}: ${error.message}`;
      if (stillAsking()) draw(sentence(problem));
      else toast(sentence(problem));
    }
  }

  function draw(problem) {
    const go = { class: danger ? "danger" : "primary", "aria-disabled": String(busy) };
    render(
      dialog,
      h(
        "form",
        { onsubmit: submit },
        h("h2", { id: "dialog-title" }, title),
        h("p", text),
        forecast && h("div", { role: "status" }, outlook),
        field,
        problem && callout("bad", h("span", { role: "alert" }, problem)),
        h(
          ".actions",
          h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
          h("button.button", go, verb),
        ),
      ),
    );
  }

  render(dialog);
  draw();
  const form = dialog.firstChild;
  dialog.showModal();
  dialog.querySelector("input")?.select();
  if (!forecast) return;
  outlook = await forecast().catch(({ message }) =>
    callout("warn", sentence(`Could not check what would happen: ${message}`)),
  );
  busy = false;
  if (stillAsking()) draw();
}
