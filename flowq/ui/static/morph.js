// Changes a page into its newer self, and leaves alone whatever the reader is using.
//
//   form, dialog[open], [data-keep]   never change, though they go if their id does
//   [data-steady]                     does not change under the pointer
//   [data-calm]                       its rows change in place, and new ones join only at the end

const OWNED_BY_READER = new Set(["open", "aria-busy"]);

export function morph(old, fresh, catchUp) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(old, true);
    if (old.nodeValue !== fresh.nodeValue && !isSelected) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (fresh.matches("form, [data-keep]") || old.matches("dialog[open], [data-steady]:hover")) return;
  if (old.isEqualNode(fresh)) return;
  copyAttributes(old, fresh);
  const rows = old.matches("[data-calm]") && !catchUp && old.querySelector(":scope > [id]");
  if (rows) morphCalmly(old, fresh);
  else morphChildren(old, fresh, catchUp);
}

function copyAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !OWNED_BY_READER.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !OWNED_BY_READER.has(name)) old.setAttribute(name, value);
  }
}

const kindOf = (node) => node.id || node.nodeName;

function morphChildren(old, fresh, catchUp) {
  const spare = Map.groupBy([...old.childNodes], kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  // Moving an element would cost it its focus, so it is the text between elements that gives way.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept?.nodeType === Node.ELEMENT_NODE) {
      while (next && next.nodeType !== Node.ELEMENT_NODE) {
        const text = next;
        next = next.nextSibling;
        text.remove();
      }
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node, catchUp);
  }
}

function morphCalmly(list, fresh) {
  const shown = new Map([...list.children].map((row) => [row.id, row]));
  const rows = [...fresh.children].filter((row) => row.id);
  const lastShown = rows.findLastIndex((row) => shown.has(row.id));
  let held = Number(fresh.dataset.newer ?? 0);
  rows.forEach((row, index) => {
    if (shown.has(row.id)) morph(shown.get(row.id), row);
    else if (index > lastShown) list.append(row);
    else held += 1;
    shown.delete(row.id);
  });
  for (const row of shown.values()) row.classList.add("gone");
  list.dataset.newer = held;
}
