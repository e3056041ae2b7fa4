// The table of events: those without a position, or all of them.

import { createHTML, getElement, getTypedElement, setChildren } from "./dom.js";
import { formatCount, formatTime, formatValue, listAttributes, truncateText } from "./format.js";
import { createScoreBadge } from "./theme.js";

/** @typedef {import("./store.js").Entry} Entry */

const MAX_ROWS = 100, REFRESH_INTERVAL_MS = 400;

export class Table {
  threshold = 1;

  #body = getTypedElement("rows", HTMLTableSectionElement);
  #listAllCheckbox = getTypedElement("all-events", HTMLInputElement);
  /**
   * The entry of each row, by row index.
   * @type {Entry[]}
   */
  #entries = [];
  #isDirty = true;
  #store;

  /** @param {import("./store.js").EventStore} store */
  constructor(store) {
    this.#store = store;
    store.addEventListener("change", () => (this.#isDirty = true));
    store.addEventListener("select", () => this.#render());
    setInterval(() => this.#isDirty && this.#body.offsetParent && this.#render(), REFRESH_INTERVAL_MS);
    this.#listAllCheckbox.addEventListener("change", () => this.#render());
    this.#body.addEventListener("keydown", (e) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[e.key], index = this.#getRowIndex(e.target);
      if (step) this.#body.rows[index + step]?.focus();
      else if (e.key === "Enter" || e.key === " ") store.select(this.#entries[index]);
      else return;
      e.preventDefault();
    });
    this.#body.addEventListener("pointerup", (e) => store.select(this.#entries[this.#getRowIndex(e.target)]));
  }

  /** @param {EventTarget | null} target */
  #getRowIndex(target) {
    return target instanceof Element ? target.closest("tr")?.sectionRowIndex ?? -1 : -1;
  }

  #render() {
    const { entries, selected } = this.#store, listsAll = this.#listAllCheckbox.checked;
    const listedEntries = [...entries.values()].filter((entry) => listsAll || !entry.event.at);
    // Do not reorder the rows while one has keyboard focus.
    this.#isDirty = this.#body.querySelector(":focus-visible") !== null;
    if (!this.#isDirty) this.#entries = listedEntries.sort((a, b) => b.sequence - a.sequence).slice(0, MAX_ROWS);
    setChildren(getElement("row-count"), [listedEntries.length > MAX_ROWS ? `newest ${MAX_ROWS} of ${formatCount(listedEntries.length)}` : formatCount(listedEntries.length)]);
    setChildren(getElement("table-title"), [listsAll ? "All events" : "Without a position"]);
    getElement("no-rows").hidden = this.#entries.length > 0;

    while (this.#body.rows.length > this.#entries.length) this.#body.deleteRow(-1);
    this.#entries.forEach((entry, i) => {
      const row = this.#body.rows[i] ?? this.#body.appendChild(createHTML("tr", { tabindex: i ? -1 : 0 })), { event } = entry;
      const summary = listAttributes(event).slice(0, 16).flatMap(([name, value]) => [createHTML("span", { class: "muted" }, `${name} `), `${truncateText(formatValue(value), 80)}  `]);
      row.setAttribute("aria-current", String(entry === selected));
      setChildren(row, [
        createHTML("td", {}, formatTime(event.time)), createHTML("td", {}, createScoreBadge(event.score, this.threshold)), createHTML("td", {}, event.type),
        createHTML("td", {}, truncateText(event.key ?? "", 32)), createHTML("td", {}, event.origin), createHTML("td", { class: "summary" }, ...summary),
      ]);
    });
  }
}
