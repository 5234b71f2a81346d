// Cancels, resumes or deletes many runs. It acts on exactly those that it has counted.

import { call } from "./api.js";
import { refresh } from "./live.js";

const AT_ONCE = 100;
const REFUSALS_SHOWN = 5;
const WORDS = {
  cancel: ["Cancel", "cancelled", "Each stops, and its steps that have an undo are undone."],
  resume: ["Resume", "resumed", "Each goes on from where it stopped."],
  delete: ["Delete", "deleted", "Each goes for good, with its history and its children."],
};

const bar = () => document.getElementById("bulk");
const boxes = () => [...document.querySelectorAll("#rows [type=checkbox]")];
const selected = () => boxes().flatMap((box) => (box.checked ? [box.value] : []));
const runs = (count) => `${count.toLocaleString("en")} run${count === 1 ? "" : "s"}`;
let latest;

function showSelection() {
  if (!bar()) return;
  const [scope, count] = [bar().querySelector("select"), selected().length];
  scope.options[0].text = `${count} selected`;
  for (const button of bar().querySelectorAll("button")) {
    button.disabled = scope.value === "selected" && !count;
  }
}

async function allThatMatch(isWanted, report) {
  const ids = [];
  for (let address = bar().dataset.list; address && isWanted(); ) {
    const response = await call(address);
    ids.push(...(await response.json()).map((run) => run.id));
    report(`${runs(ids.length)} so far.`);
    address = response.headers.get("Link")?.match(/<(.*)>/)[1];
  }
  return ids;
}

async function steer(action) {
  const dialog = document.getElementById("bulk-dialog");
  const [heading, status, progress, refusals, proceed, back] = dialog.querySelectorAll(
    "h2, p, progress, ul, button",
  );
  const [verb, done, effect] = WORDS[action];
  const attempt = (latest = Symbol());
  const isWanted = () => dialog.open && latest === attempt;
  const report = (text) => isWanted() && (status.textContent = text);
  heading.textContent = "Counting…";
  status.textContent = refusals.textContent = "";
  proceed.hidden = progress.hidden = true;
  back.textContent = "Go back";
  dialog.showModal();
  try {
    const isAll = bar().querySelector("select").value === "all";
    const ids = isAll ? await allThatMatch(isWanted, report) : selected();
    if (!isWanted()) return;
    heading.textContent = ids.length ? `${verb} ${runs(ids.length)}?` : "No runs match";
    report(ids.length ? effect : "");
    proceed.textContent = `${verb} ${runs(ids.length)}`;
    proceed.className = action === "resume" ? "primary" : "danger";
    proceed.hidden = !ids.length;
    await new Promise((resolve) => (proceed.onclick = resolve));

    proceed.disabled = true;
    Object.assign(progress, { hidden: false, max: ids.length, value: 0 });
    let [succeeded, refused] = [0, 0];
    for (let first = 0; first < ids.length && isWanted(); first += AT_ONCE) {
      const body = JSON.stringify({ action, ids: ids.slice(first, first + AT_ONCE) });
      for (const { error } of await (await call(bar().dataset.steer, "POST", body)).json()) {
        if (!error) succeeded += 1;
        else if (++refused <= REFUSALS_SHOWN) {
          refusals.append(Object.assign(document.createElement("li"), { textContent: error.message }));
        }
      }
      progress.value = succeeded + refused;
      report(`${runs(succeeded)} ${done}${refused ? `, and ${refused} refused` : ""}.`);
    }
    heading.textContent = "Finished";
    for (const box of [...boxes(), document.getElementById("pick-all")]) box.checked = false;
  } catch ({ message }) {
    report(`${status.textContent} ${message}`);
  }
  Object.assign(proceed, { hidden: true, disabled: false });
  back.textContent = "Close";
  back.focus();
  refresh({ catchUp: true });
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "pick-all") boxes().forEach((box) => (box.checked = target.checked));
  if (target.matches(".pick input")) bar().querySelector("select").value = "selected";
  showSelection();
});
document.addEventListener("morphed", showSelection);
document.addEventListener("click", ({ target }) => {
  if (target.matches("#bulk button")) steer(target.value);
});
showSelection();
