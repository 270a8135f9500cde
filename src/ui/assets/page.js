// Keeps the view current. The page works without this file; it then only has to be reloaded by hand.
"use strict";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
// So that "2m ago" does not stand for ever.
const MAX_AGE_MS = 30000;

let version = document.body.dataset.version;
let fetchedAt = Date.now();
let currentAt = new Date(document.body.dataset.heard || Date.now());

/** A failure whose message is fit for the banner. */
class Stale extends Error {}

/** @param {string} url @returns {Promise<Response>} */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), redirect: "manual" });
  if (response.status === 401 || response.status === 403) throw new Stale("Your session has ended; reload to sign in");
  if (response.status === 503) throw new Stale("The broker cannot be reached");
  if (response.type === "opaqueredirect") throw new Stale("This view has moved, or your session has ended; reload it");
  if (!response.ok && response.status !== 404) throw new Error(response.statusText);
  return response;
}

/**
 * Makes `old` look like `next`, and touches only what differs. So focus, selection and typed text stay where they are.
 * An element whose attributes differ is replaced, and so the focus never passes to another link or command.
 * @param {Node} old @param {Node} next
 */
function update(old, next) {
  if (old.isEqualNode(next)) return;
  if (!old.cloneNode(false).isEqualNode(next.cloneNode(false))) return old.replaceWith(next);
  const [olds, nexts] = [old, next].map((parent) => [...parent.childNodes]);
  olds.forEach((child, position) => (nexts[position] ? update(child, nexts[position]) : child.remove()));
  old.append(...nexts.slice(olds.length));
}

async function refresh() {
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  for (const open of document.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  update(document.getElementById("main"), page.getElementById("main"));
  [version, fetchedAt] = [page.body.dataset.version, Date.now()];
}

async function beat() {
  const banner = document.getElementById("lost");
  try {
    const pulse = await (await get("/pulse")).json();
    if (!pulse.connected) throw new Stale("The broker cannot be reached");
    if (!document.hidden) {
      if (String(pulse.version) !== version || Date.now() - fetchedAt > MAX_AGE_MS) await refresh();
      currentAt = new Date();
      banner.hidden = true;
    }
  } catch (error) {
    const why = error instanceof Stale ? error.message : "The page's server does not answer";
    const words = `⚠ ${why}. What you see is from ${currentAt.toLocaleTimeString()}.`;
    // A screen reader says it again whenever it is written.
    if (banner.textContent !== words) banner.textContent = words;
    banner.hidden = false;
  }
  setTimeout(beat, INTERVAL_MS);
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
});

// After Back, the browser would show what was typed for the next page above the rows of this one.
addEventListener("pageshow", ({ persisted }) => persisted && document.getElementById("filters")?.reset());

setTimeout(beat, INTERVAL_MS);
