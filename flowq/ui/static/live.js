// Keeps the page up to date. The server holds each request until something has changed.

import { trouble } from "./messages.js";
import { morph } from "./morph.js";

const RETRY_MS = 1000;
const SHORTEST_PAUSE_MS = 60;
// So many updates may follow each other at once. After that the server sets the pace.
const BURST = 6;

const page = document.getElementById("page");
const id = Math.random().toString(36).slice(2);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let current = new AbortController();

async function update(signal, { wait, catchUp }) {
  const headers = {
    "Flowq-Page": id,
    "Flowq-Seen": (wait && page.dataset.stamp) || "",
    "Flowq-Settled": document.getElementById("step")?.dataset.settled ?? "",
    "Flowq-Top": (!catchUp && document.getElementById("rows")?.dataset.top) || "",
  };
  // Through the cache, a request that waits would hold up every other for the same address.
  const options = { headers, signal, cache: "no-store", redirect: "manual" };
  const response = await fetch(location.href, options);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  signal.throwIfAborted();
  if (!response.ok || !fresh.getElementById("page")) {
    const isErrorPage = document.getElementById("refusal");
    const other = response.status >= 500 ? "The server is away." : "Reload to sign in again.";
    trouble(isErrorPage ? "" : (fresh.getElementById("refusal")?.textContent ?? other));
    return false;
  }
  trouble("");
  document.title = fresh.title;
  morph(page, fresh.getElementById("page"), catchUp);
  offerToCatchUp();
  document.dispatchEvent(new Event("morphed"));
  return true;
}

function offerToCatchUp() {
  const button = document.getElementById("catch-up");
  if (!button) return;
  const list = document.querySelector("[data-calm]");
  const newer = Number(list.dataset.newer ?? 0);
  button.hidden = !newer && !list.querySelector(".gone");
  button.textContent = newer ? `Show ${newer}${newer >= 50 ? "+" : ""} new` : "Tidy the list";
}

async function attempt(signal, options) {
  try {
    return await update(signal, options);
  } catch (error) {
    if (signal.aborted) return false;
    if (!(error instanceof TypeError)) throw error;
    trouble("The connection is lost, so this page may be out of date. Trying again…");
    return false;
  }
}

async function follow(signal, isWell) {
  let [credit, last] = [BURST, performance.now()];
  while (!signal.aborted && "live" in page.dataset) {
    const pause = 1000 * Number(page.dataset.pause ?? 1);
    credit = Math.min(credit + (performance.now() - last) / pause, BURST) - 1;
    last = performance.now();
    await sleep(isWell ? Math.max(-credit * pause, SHORTEST_PAUSE_MS) : RETRY_MS);
    if (!isWell) credit = BURST;
    isWell = await attempt(signal, { wait: isWell });
  }
}

// Draws the page again at once, as after an action of the reader's own.
export async function refresh({ catchUp = false } = {}) {
  current.abort();
  const { signal } = (current = new AbortController());
  follow(signal, await attempt(signal, { catchUp }));
}

// A browser has few connections for each server, so a tab that is out of sight gives its own up.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) current.abort();
  else if ("live" in page.dataset) refresh();
});

if (!document.hidden) follow(current.signal, "stamp" in page.dataset);
