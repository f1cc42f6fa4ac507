// Light or dark: the system's choice, until the reader makes another.

const KEY = "rep-theme";
const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
const root = document.documentElement;

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // Storage is switched off, so a choice lasts as long as the page.
  }
}

root.dataset.theme = stored((storage) => storage.getItem(KEY)) ?? "";

export function switchTheme() {
  const theme = (root.dataset.theme || system()) === "dark" ? "light" : "dark";
  root.dataset.theme = theme === system() ? "" : theme;
  stored((storage) => storage.setItem(KEY, root.dataset.theme));
}
