// Keeps the view current. The page works without this file; it then only has to be reloaded by hand.
"use strict";

const INTERVAL_MS = 1000;
// So that "2m ago" does not stand for ever.
const MAX_AGE_MS = 30000;
const FOCUSABLE = "a, button, summary, input, select, [tabindex]";

let version = document.body.dataset.version;
let fetchedAt = Date.now();

/** Swaps in the view as it is now, and keeps what the reader has opened, scrolled and focused. */
async function refresh() {
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const [main, next] = [document, page].map((root) => root.getElementById("main"));
  const focused = [...main.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolled = main.querySelector(".wide")?.scrollLeft ?? 0;
  for (const open of main.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  page.getElementById("filters")?.replaceWith(document.getElementById("filters"));
  main.replaceChildren(...next.childNodes);
  main.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
  main.querySelector(".wide")?.scrollTo(scrolled, 0);
  [version, fetchedAt] = [page.body.dataset.version, Date.now()];
}

async function beat() {
  const lost = document.getElementById("lost");
  try {
    const pulse = await (await fetch("/pulse", { signal: AbortSignal.timeout(5000) })).json();
    lost.hidden = pulse.connected;
    const isBusy = document.hidden || document.activeElement.matches("input, select") || !getSelection().isCollapsed;
    if (!isBusy && (String(pulse.version) !== version || Date.now() - fetchedAt > MAX_AGE_MS)) await refresh();
  } catch {
    lost.hidden = false;
  }
  setTimeout(beat, INTERVAL_MS);
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

setTimeout(beat, INTERVAL_MS);
