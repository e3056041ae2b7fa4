// The details panel of the selected event: the explanation of its score, its route and its attributes.

import { createHTML, getElement, serializeCalls, setChildren } from "./dom.js";
import { formatQuantity, formatTime, formatValue, getDisplayName, getRoute, listAttributes, truncateText } from "./format.js";
import { CallError, catchCallError } from "./socket.js";
import { renderTermCards, renderTermScores } from "./terms.js";
import { createScoreBadge } from "./theme.js";

/** @typedef {import("./api").EventData} EventData */

/**
 * Converts `event` to the API's Event message, for Explain.
 * @param {EventData} event
 */
function convertToAPIEvent(event) {
  /** @type {Record<string, string>} */
  const valueFields = { number: "number", string: "text", boolean: "boolean" };
  const values = listAttributes(event).map(([name, value]) => [name, typeof value === "object" ? value : { [valueFields[typeof value]]: value }]);
  return { type: event.type, attributes: Object.fromEntries(values) };
}

/** @param {[string, string | undefined][]} pairs */
const renderDefinitions = (pairs) =>
  pairs.flatMap(([name, value]) => (value === undefined ? [] : [createHTML("dt", {}, name), createHTML("dd", {}, truncateText(value, 4000))]));

export class Details {
  /** This broker's name. */
  localBroker = "";

  /** @type {import("./api").Query | undefined} */
  #query;
  /** @type {import("./api").Term[]} */
  #terms = [];
  /**
   * The inputs of the last refresh, used to skip a refresh that would change nothing.
   * @type {unknown[]}
   */
  #renderedState = [];
  #socket;
  #store;

  /** @param {import("./socket.js").Socket} socket @param {import("./store.js").EventStore} store */
  constructor(socket, store) {
    this.#socket = socket;
    this.#store = store;
    store.addEventListener("select", this.#refresh);
    setInterval(this.#refresh, 500);
    getElement("close").addEventListener("click", () => {
      store.select(undefined);
      getElement("map").focus();
    });
  }

  /**
   * Shows a filter's terms in the editor, where the selected event is marked on each curve.
   * @param {import("./api").Query} query
   * @param {import("./api").Term[]} terms
   */
  showFilter(query, terms) {
    this.#query = query;
    this.#terms = terms;
    this.#refresh();
  }

  #refresh = serializeCalls(async () => {
    const entry = this.#store.selected, query = this.#query;
    const isInStore = entry && this.#store.entries.has(entry.id);
    const state = [entry?.event, query, isInStore, this.#socket.isOnline];
    if (state.every((value, i) => value === this.#renderedState[i]) || !query) return;
    this.#renderedState = state;
    getElement("details").hidden = !entry;
    if (!entry) return setChildren(getElement("terms"), renderTermCards(this.#terms));

    const { event } = entry;
    this.#renderEvent(event, Boolean(isInStore));
    const response = await this.#socket.call("Explain", { ...query, event: convertToAPIEvent(event) }).catch(catchCallError);
    if (response instanceof CallError) return setChildren(getElement("explanation"), [createHTML("p", { class: "muted" }, `No explanation: ${response.message}`)]);
    setChildren(getElement("terms"), renderTermCards(response.terms));
    setChildren(getElement("explanation"), [
      createHTML("p", { class: "total" },
        response.matched ? createScoreBadge(response.score, query.threshold) : createHTML("b", {}, "No match"),
        createHTML("span", { class: "muted" }, response.reason)),
      ...renderTermScores(response.terms),
    ]);
  });

  /** @param {EventData} event @param {boolean} isInStore */
  #renderEvent(event, isInStore) {
    setChildren(getElement("title"), [truncateText(getDisplayName(event), 80)]);
    setChildren(getElement("subtitle"), [event.type, !isInStore && createHTML("span", { class: "tag warning" }, "no longer in the picture")]);
    const brokers = getRoute(event, this.localBroker);
    setChildren(getElement("route"), brokers.map((name) => createHTML("li", {}, createHTML("span", {}, name))));
    setChildren(getElement("attributes"), renderDefinitions(listAttributes(event).map(([name, value]) => [name, formatValue(value)])));
    setChildren(getElement("metadata"), renderDefinitions([
      ["observed", `${formatTime(event.time)} UTC`], ["key", event.key], ["priority", event.priority], ["publisher", event.publisher],
      ["payload", event.payload ? formatQuantity(event.payload, "byte") : undefined],
    ]));
  }
}
