// Reads a form of `fields.html` as JSON, posts it, and puts each error at its field.
// The JSON is put together as text, since JavaScript's numbers would lose digits.

import { call } from "./api.js";
import { refresh } from "./live.js";
import { toast, toastOnNextPage } from "./messages.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const REST_MS = 500;

const controlOf = (field) => field.querySelector("input, select, textarea") ?? field;
const isChanged = (field) => "changed" in field.dataset;
const partsOf = (field) =>
  [...field.querySelectorAll("[data-kind]")].filter(
    (part) => part.parentElement.closest("[data-kind]") === field,
  );

class Reading {
  fields = new Map();
  problems = [];

  constructor(submitter) {
    this.submitter = submitter;
  }

  // The field's JSON, or undefined if it is to be left out.
  read(field, path) {
    const { kind, original, blank } = field.dataset;
    if (kind === "button") return field === this.submitter ? field.value : undefined;
    this.fields.set(JSON.stringify(path), field);
    if (field.parentElement.closest("[data-if-changed]:not([data-changed])")) return undefined;
    if (original !== undefined && !isChanged(field)) return original;
    const isRequired = "required" in field.dataset;
    const json = this[kind](field, path, isRequired) ?? blank;
    if (json === undefined && isRequired) this.problems.push({ path, message: "Is required." });
    return json;
  }

  object(field, path, isRequired) {
    if (!isRequired && !isChanged(field)) return undefined;
    const members = new Map();
    for (const part of partsOf(field)) {
      const json = this.read(part, [...path, part.dataset.name]);
      if (json !== undefined) members.set(part.dataset.name, json);
    }
    return `{${[...members].map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
  }

  list(field, path, isRequired) {
    if (!isRequired && !isChanged(field)) return undefined;
    const items = partsOf(field).map((part, index) => this.read(part, [...path, index]) ?? "null");
    return `[${items.join(", ")}]`;
  }

  union(field, path, isRequired) {
    if (!isRequired && !isChanged(field)) return undefined;
    return this.read(partsOf(field)[controlOf(field).selectedIndex], path);
  }

  text(field, _, isRequired) {
    const { value } = controlOf(field);
    return value || (isRequired && isChanged(field)) ? JSON.stringify(value) : undefined;
  }

  secret(field) {
    const { value } = controlOf(field);
    return value ? JSON.stringify(value) : field.dataset.original;
  }

  number(field) {
    const value = controlOf(field).value.trim();
    return NUMBER.test(value) ? value : value ? JSON.stringify(value) : undefined;
  }

  choice(field) {
    return controlOf(field).value || undefined;
  }

  toggle(field) {
    return controlOf(field).checked ? "true" : undefined;
  }

  fresh(field) {
    const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
    field.dataset.id ??= bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
    return `"${field.dataset.id}"`;
  }

  json(field, path) {
    const value = controlOf(field).value.trim();
    try {
      if (value) JSON.parse(value);
    } catch {
      this.problems.push({ path, message: 'Is not valid JSON. Text needs quotes, as in "text".' });
    }
    return value || undefined;
  }

  // The field of that path, or else the nearest one around it, and what is left of the path.
  nearest(path) {
    for (let length = path.length; length > 0; length--) {
      const field = this.fields.get(JSON.stringify(path.slice(0, length)));
      if (field && field.type !== "hidden") return [field, path.slice(length)];
    }
    return [null, path.slice(1)];
  }
}

let problemsShown = 0;

function clearProblems(form) {
  form.querySelectorAll(".problem").forEach((problem) => problem.remove());
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

function showProblems(form, reading, problems) {
  for (const { path, message } of problems) {
    const [field, rest] = reading.nearest(path);
    const note = Object.assign(document.createElement("p"), {
      id: `problem-${++problemsShown}`,
      className: "problem",
      role: "alert",
      textContent: rest.length ? `${rest.join(".")}: ${message}` : message,
    });
    (field ?? form).append(note);
    note.closest("details")?.setAttribute("open", "");
    if (field && !partsOf(field).length) {
      controlOf(field).setAttribute("aria-invalid", "true");
      controlOf(field).setAttribute("aria-describedby", note.id);
    }
  }
  form.querySelector("[aria-invalid]")?.focus();
}

async function finish(form, response) {
  const { done, then } = form.dataset;
  if (then) {
    toastOnNextPage(done);
    const made = response.headers.get("Location")?.replace(/\/api\/runs\/([^/]*)$/, "/runs/$1");
    return location.assign(then === "open" ? made : then);
  }
  toast(done);
  form.reset();
  form.querySelectorAll("[data-switch]").forEach(showAlternative);
  for (const field of form.querySelectorAll("[data-id], [data-changed]")) {
    delete field.dataset.id;
    delete field.dataset.changed;
  }
  form.closest("dialog")?.close();
  const question = form.closest(".question");
  // The next question takes this one's place, so a second click must have come and gone by then.
  question?.classList.add("answered");
  await new Promise((resolve) => setTimeout(resolve, question ? REST_MS : 0));
  question?.remove();
  await refresh();
  setTimeout(() => form.removeAttribute("aria-busy"), REST_MS);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.method) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  clearProblems(form);
  const reading = new Reading(event.submitter);
  const body = reading.read(form, []);
  if (reading.problems.length) return showProblems(form, reading, reading.problems);
  form.setAttribute("aria-busy", "true");
  try {
    await finish(form, await call(form.action, form.dataset.method, body));
  } catch ({ message, fields }) {
    form.removeAttribute("aria-busy");
    showProblems(form, reading, fields?.length ? fields : [{ path: [], message }]);
  }
});

function markChanged(element) {
  for (let at = element; at?.closest("form"); at = at.parentElement) at.dataset.changed = "";
}

function showAlternative(select) {
  const alternatives = select.parentElement.querySelectorAll(":scope > .alternative");
  alternatives.forEach((each, index) => (each.hidden = index !== select.selectedIndex));
}

function editAsJson(button) {
  const field = button.parentElement.querySelector("[data-kind]");
  markChanged(field);
  const text = new Reading().read(field, []) ?? "";
  const editor = Object.assign(document.createElement("textarea"), { className: "code" });
  editor.value = text;
  editor.spellcheck = false;
  editor.ariaLabel = `${field.querySelector("legend").textContent} as JSON`;
  field.replaceChildren(field.querySelector("legend"), editor);
  field.dataset.kind = "json";
  button.remove();
  editor.focus();
}

document.addEventListener("input", ({ target }) => {
  if (!target.closest("form[data-method]")) return;
  markChanged(target);
  if (target.matches("[data-switch]")) showAlternative(target);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-as-json]")) editAsJson(target);
  if (target.matches("[data-add]")) {
    const template = target.previousElementSibling;
    template.before(template.content.cloneNode(true));
    markChanged(target);
    controlOf(template.previousElementSibling).focus();
  }
  if (target.matches("[data-remove]")) {
    markChanged(target.parentElement);
    target.closest("fieldset").querySelector(":scope > [data-add]").focus();
    target.parentElement.remove();
  }
});

// Enter sends a form with one button, and Shift+Enter makes a new line. It never picks an answer.
document.addEventListener("keydown", (event) => {
  const form = event.target.closest("form[data-method]");
  if (!form || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (!event.target.matches("input, textarea:not(.code)")) return;
  event.preventDefault();
  if (!form.querySelector("[data-kind=button]")) form.requestSubmit();
});
