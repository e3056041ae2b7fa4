// Suggests attribute names while the user types a filter.

import { createHTML, getElement, setChildren } from "./dom.js";
import { findNamePrefix, quoteName } from "./filtertext.js";

/** @typedef {import("./api").Attribute} Attribute */

const MAX_SUGGESTIONS = 8;

export class Completer {
  /** @type {Attribute[]} */
  #attributes = [];
  /** @type {Attribute[]} */
  #suggestions = [];
  #selectedIndex = 0;
  #prefix = "";
  #list = getElement("suggestions");
  #input;

  /** @param {HTMLTextAreaElement} input */
  constructor(input) {
    this.#input = input;
    input.addEventListener("input", () => this.#updateSuggestions(false));
    input.addEventListener("keydown", (e) => this.#handleKey(e));
    for (const name of ["blur", "click"]) input.addEventListener(name, () => this.#showSuggestions([]));
    this.#list.addEventListener("pointerdown", (e) => {
      e.preventDefault(); // keeps the focus in the textarea
      this.#acceptSuggestion([...this.#list.children].findIndex((suggestion) => suggestion.contains(/** @type {Node} */ (e.target))));
    });
  }

  /** @param {import("./api").TypeInfo[]} types */
  setTypes(types) {
    const byName = new Map(types.flatMap((type) => type.attributes).map((attribute) => [attribute.name.toLowerCase(), attribute]));
    this.#attributes = [...byName.values()].sort((a, b) => a.name.localeCompare(b.name));
    if (document.activeElement === this.#input && this.#prefix && !this.#suggestions.length) this.#updateSuggestions(false);
  }

  /** @param {boolean} isExplicit whether the user requested suggestions, in which case an empty prefix matches all names */
  #updateSuggestions(isExplicit) {
    const prefix = findNamePrefix(this.#input.value.slice(0, this.#input.selectionStart));
    const matchesPrefix = (/** @type {Attribute} */ { name }) => name !== prefix && name.toLowerCase().startsWith(prefix?.toLowerCase() ?? "");
    this.#showSuggestions(prefix || (isExplicit && prefix === "") ? this.#attributes.filter(matchesPrefix).slice(0, MAX_SUGGESTIONS) : [], 0, prefix);
  }

  /** @param {Attribute[]} suggestions */
  #showSuggestions(suggestions, selectedIndex = 0, prefix = "") {
    this.#suggestions = suggestions;
    this.#selectedIndex = selectedIndex;
    this.#prefix = prefix;
    setChildren(this.#list, suggestions.map(({ name, kinds, description }, i) =>
      createHTML("li", { id: `suggestion-${i}`, role: "option", "aria-selected": String(i === selectedIndex) },
        createHTML("code", {}, name), createHTML("span", {}, [kinds.join(" or "), description].filter(Boolean).join(" · ")))));
    this.#input.setAttribute("aria-activedescendant", suggestions.length ? `suggestion-${selectedIndex}` : "");
  }

  /** @param {KeyboardEvent} e */
  #handleKey(e) {
    const suggestionCount = this.#suggestions.length;
    if (e.key === " " && e.ctrlKey) this.#updateSuggestions(true);
    else if (!suggestionCount || e.isComposing || e.shiftKey) return;
    else if (e.key === "ArrowDown" || e.key === "ArrowUp") this.#showSuggestions(this.#suggestions, (this.#selectedIndex + (e.key === "ArrowUp" ? suggestionCount - 1 : 1)) % suggestionCount, this.#prefix);
    else if (e.key === "Enter" || e.key === "Tab") this.#acceptSuggestion(this.#selectedIndex);
    else if (["Escape", "ArrowLeft", "ArrowRight", "Home", "End"].includes(e.key)) return this.#showSuggestions([]);
    else return;
    e.preventDefault();
  }

  /** @param {number} index */
  #acceptSuggestion(index) {
    const suggestion = this.#suggestions[index], caret = this.#input.selectionStart;
    if (!suggestion) return;
    this.#input.setRangeText(`${quoteName(suggestion.name)} `, caret - this.#prefix.length, caret, "end");
    this.#input.dispatchEvent(new Event("input"));
  }
}
