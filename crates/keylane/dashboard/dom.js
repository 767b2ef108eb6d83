// Builds the page from DOM nodes and text. Nothing is parsed as HTML, so record data cannot inject markup.

const NOTICE_MS = 6000;

/** @typedef {Node | string} Child */

/**
 * @param {string} selector
 * @param {ParentNode} [root]
 */
export function findElement(selector, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {Child[]} children
 */
export const createCell = (className, ...children) => createElement("td", { className }, ...children);

/**
 * @param {string} tone
 * @param {string} text
 */
export const createBadge = (tone, text, title = "") =>
  createElement("span", { className: `badge ${tone}`, title }, text);

/**
 * Creates text that is truncated to fit, with the full text as its tooltip.
 *
 * @param {"code" | "span"} tag
 * @param {string} text
 */
export const createClippedText = (tag, text) => createElement(tag, { className: "clipped", title: text }, text);

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {Partial<HTMLButtonElement>} [properties]
 */
export const createButton = (label, onclick, properties) =>
  createElement("button", { type: "button", onclick, ...properties }, label);

/** @param {string} text */
export const createMutedText = (text) => createElement("span", { className: "muted" }, text);

/**
 * Replaces only the children that differ, so that an update preserves the selection, the focus and a click in progress.
 *
 * @param {Element} parent
 * @param {Element[]} children
 */
export function patchChildren(parent, children) {
  for (const extraChild of [...parent.children].slice(children.length)) extraChild.remove();
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
}

/**
 * Updates a section's table. A row is reused for as long as its id is present, so the id must identify everything
 * that its buttons act on.
 *
 * @param {HTMLElement} section
 * @param {{ id: unknown[], cells: Element[] }[]} rows
 * @param {[title: string, detail: string]} emptyMessage
 */
export function showRows(section, rows, [title, detail]) {
  const body = findElement("tbody", section);
  const staleRows = new Map([...body.children].map((row) => [row.getAttribute("data-id"), row]));
  for (const { id, cells } of rows) {
    const name = JSON.stringify(id);
    const row = staleRows.get(name) ?? body.appendChild(createElement("tr", {}));
    staleRows.delete(name);
    row.setAttribute("data-id", name);
    patchChildren(row, cells);
  }
  for (const row of staleRows.values()) row.remove();
  findElement(".scroll", section).hidden = rows.length === 0;
  const empty = findElement(".empty", section);
  empty.hidden = rows.length > 0;
  patchChildren(empty, [createElement("strong", {}, title), createElement("span", {}, detail)]);
}

/**
 * @param {string} text
 * @param {"good" | "critical"} tone
 */
export function showNotice(text, tone) {
  const notice = findElement("#notices").appendChild(createElement("div", { className: `finding ${tone}` }, text));
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/**
 * @param {{ question: string, subject: string, consequence: string, confirmLabel: string, isDestructive?: boolean }} prompt
 * @returns {Promise<boolean>}
 */
export function showConfirmDialog({ question, subject, consequence, confirmLabel, isDestructive }) {
  const dialog = /** @type {HTMLDialogElement} */ (findElement("dialog"));
  findElement("#question").textContent = question;
  findElement("#subject").textContent = subject;
  findElement("#consequence").textContent = consequence;
  Object.assign(findElement("#confirm"), {
    textContent: confirmLabel,
    className: isDestructive ? "danger" : "primary",
  });
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
