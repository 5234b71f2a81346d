// What the page says about itself: the outcome of an action, and trouble with its connection.

const TOAST_MS = 5000;
const CARRIED = "flowq-toast";

export function toast(text) {
  const element = Object.assign(document.createElement("p"), { textContent: text });
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

export function toastOnNextPage(text) {
  sessionStorage.setItem(CARRIED, text);
}

export function trouble(text) {
  const element = document.getElementById("trouble");
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
  document.body.classList.toggle("troubled", Boolean(text));
}

if (sessionStorage.getItem(CARRIED)) toast(sessionStorage.getItem(CARRIED));
sessionStorage.removeItem(CARRIED);
