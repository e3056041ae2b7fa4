// The filter editor. It validates the query with the broker's Explain method, and reports each valid one to `onValidQuery`.

import { Completer } from "./completer.js";
import { createHTML, debounce, getElement, getTypedElement, serializeCalls, setChildren } from "./dom.js";
import { formatCommand, insertArea, splitAtColumn } from "./filtertext.js";
import { CallError, catchCallError } from "./socket.js";

/** @typedef {import("./api").Query} Query */

/** The delay between the last keystroke and validation. */
const VALIDATION_DELAY_MS = 350;
/** The maximum number of event types whose attribute names are suggested. */
const MAX_TYPES = 1000;

export class Editor {
  /** @type {(query: Query, terms: import("./api").Term[]) => void} */
  onValidQuery = () => {};

  #patternInput = getTypedElement("pattern", HTMLInputElement);
  #filterInput = getTypedElement("filter", HTMLTextAreaElement);
  #thresholdInput = getTypedElement("threshold", HTMLInputElement);
  #completer = new Completer(this.#filterInput);
  #server = "";
  #socket;

  /** @param {import("./socket.js").Socket} socket */
  constructor(socket) {
    this.#socket = socket;
    const scheduleValidation = debounce(VALIDATION_DELAY_MS, this.validateQuery);
    for (const field of [this.#patternInput, this.#filterInput, this.#thresholdInput]) {
      field.addEventListener("input", () => {
        this.#render();
        if (field === this.#thresholdInput) this.validateQuery();
        else scheduleValidation();
      });
    }
    // The Types method queries every broker, so call it only when a field gains focus.
    this.#patternInput.addEventListener("focus", async () => {
      setChildren(getElement("types"), (await this.#fetchTypes(">")).map(({ type }) => createHTML("option", { value: type })));
    });
    this.#filterInput.addEventListener("focus", async () => this.#completer.setTypes(await this.#fetchTypes(this.query.pattern)));
    getElement("copy").addEventListener("click", () => this.#copyCommand());
  }

  /** @returns {Query} */
  get query() {
    return { pattern: this.#patternInput.value.trim() || ">", filter: this.#filterInput.value, threshold: this.#thresholdInput.valueAsNumber };
  }

  set query({ pattern, filter, threshold }) {
    this.#patternInput.value = pattern;
    this.#filterInput.value = filter;
    this.#thresholdInput.valueAsNumber = threshold;
    this.#render();
    this.validateQuery();
  }

  /**
   * Sets the --server address of the displayed command.
   * @param {string} address
   */
  setServer(address) {
    this.#server = address;
    this.#renderCommand();
  }

  /** @param {string} condition @param {string} tolerance */
  addArea(condition, tolerance) {
    this.query = { ...this.query, filter: insertArea(this.#filterInput.value, condition, tolerance) };
  }

  validateQuery = serializeCalls(async () => {
    const query = this.query, response = await this.#socket.call("Explain", query).catch(catchCallError);
    if (query.filter !== this.query.filter || query.pattern !== this.query.pattern) return; // the text changed, so another validation follows
    if (response instanceof CallError) return this.#render(response.code === "Offline" ? undefined : response);
    this.#render();
    this.onValidQuery(query, response.terms);
  });

  /** @param {string} pattern */
  async #fetchTypes(pattern) {
    const response = await this.#socket.call("Types", { pattern, pageSize: MAX_TYPES }).catch(catchCallError);
    return response instanceof CallError ? [] : response.types; // validateQuery displays the error
  }

  /**
   * Updates the editor's display. #mirror is an invisible copy of the text behind the textarea; it sets the height and highlights `error`.
   * @param {CallError} [error]
   */
  #render(error) {
    const text = this.#filterInput.value, column = error?.column ?? 0;
    const [before, word, after] = column ? splitAtColumn(text, column) : [text, "", ""];
    setChildren(getElement("mirror"), [before, column > 0 && createHTML("mark", {}, word || " "), `${after} `]);
    this.#filterInput.setAttribute("aria-invalid", String(column > 0));
    setChildren(getElement("error"), [error && `${column ? `Column ${column}: ` : ""}${error.message}`]);
    setChildren(getElement("threshold-value"), [this.query.threshold.toFixed(2)]);
    this.#renderCommand();
  }

  #renderCommand() {
    const segments = formatCommand(this.query, this.#server, location.protocol === "https:").split(/(--\w+)/);
    setChildren(getElement("command"), segments.map((segment, i) => (i % 2 ? createHTML("span", {}, segment) : segment))); // a flag is not broken across lines
  }

  async #copyCommand() {
    const button = getElement("copy"), text = getElement("command");
    try {
      await navigator.clipboard.writeText(text.textContent ?? "");
      setChildren(button, ["Copied"]);
    } catch {
      // The clipboard API is unavailable over plain HTTP, except on loopback.
      getSelection()?.selectAllChildren(text);
      setChildren(button, ["Press Ctrl+C"]);
    }
    setTimeout(() => setChildren(button, ["Copy"]), 2000);
  }
}
