// Polls for the current page's data while the tab is visible, also after an error.

const PAUSE_MS = 1000;
const MAX_PAUSE_MS = 5000;
const LATE_MS = 2000;

let round = 0;
let timer;
let current = null;

/**
 * Starts polling `load`, in place of any earlier one. `show` gets `{data}` or `{error}`,
 * and before that `{late: true}` if the answer is slow to come.
 */
export function follow(load, show) {
  current = { load, show };
  refresh();
}

/** Polls now. The answer to any earlier poll that is still under way is ignored. */
export async function refresh() {
  clearTimeout(timer);
  const [thisRound, { load, show }, started] = [++round, current, performance.now()];
  timer = setTimeout(() => show({ late: true }), LATE_MS);
  const outcome = await load().then(
    (data) => ({ data }),
    (error) => ({ error }),
  );
  if (thisRound !== round) return;
  clearTimeout(timer);
  // The slower the cluster answers, the less often it is asked.
  const pause = Math.min(MAX_PAUSE_MS, Math.max(PAUSE_MS, 5 * (performance.now() - started)));
  timer = setTimeout(() => document.hidden || refresh(), pause);
  show(outcome);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
