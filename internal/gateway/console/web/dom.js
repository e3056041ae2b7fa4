// DOM and scheduling helpers. Strings always become text nodes; the content security policy forbids parsing them as markup.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Attributes} attributes @param {Child[]} children */
export const createHTML = (tag, attributes = {}, ...children) => populateElement(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const createSVG = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @template {Element} E @param {string} id @param {new () => E} elementClass @returns {E} */
export function getTypedElement(id, elementClass) {
  const element = document.getElementById(id);
  if (!(element instanceof elementClass)) throw new Error(`the page has no ${elementClass.name} #${id}`);
  return element;
}

/** @param {string} id */
export const getElement = (id) => getTypedElement(id, HTMLElement);

/**
 * Replaces the children of `parent`. Unchanged nodes are kept, which preserves the
 * user's text selection and prevents a screen reader from announcing them again.
 * @param {Element} parent @param {Child[]} children
 */
export function setChildren(parent, children) {
  const newNodes = [...populateElement(document.createElement("div"), {}, children).childNodes];
  newNodes.forEach((node, i) => {
    const oldNode = parent.childNodes[i];
    if (!oldNode) parent.append(node);
    else if (!oldNode.isEqualNode(node)) oldNode.replaceWith(node);
  });
  while (parent.childNodes.length > newNodes.length) parent.lastChild?.remove();
}

/**
 * Returns a function that calls `callback` when `delayMs` has passed since its own last call.
 * @param {number} delayMs
 * @param {() => void} callback
 */
export function debounce(delayMs, callback) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, delayMs);
  };
}

/**
 * Returns a function that runs `task` without overlap. All calls made during a run are coalesced into one more run.
 * @param {() => Promise<void>} task
 */
export function serializeCalls(task) {
  let isRunning = false, isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
