// Keeps asking for what the page shows, however the last answer went.

const PAUSE_MS = 1000;
const MAX_PAUSE_MS = 5000;

let round = 0;
let timer;
let ask = null;

/** `load` gives the data, and `show` gets `{data}` or `{error}`. Replaces the earlier pair. */
export function follow(load, show) {
  ask = { load, show };
  refresh();
}

export async function refresh() {
  clearTimeout(timer);
  const [mine, { load, show }, started] = [++round, ask, performance.now()];
  const outcome = await load().then(
    (data) => ({ data }),
    (error) => ({ error }),
  );
  if (mine !== round) return;
  // A busy cluster gets more time to itself.
  const pause = Math.min(MAX_PAUSE_MS, Math.max(PAUSE_MS, 5 * (performance.now() - started)));
  timer = setTimeout(() => document.hidden || refresh(), pause);
  show(outcome);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
