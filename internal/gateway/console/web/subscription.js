// Synchronizes the broker's subscription with the editor's query, and applies its deliveries to the event store.

import { createHTML, getElement, serializeCalls, setChildren } from "./dom.js";
import { formatQuantity } from "./format.js";
import { CallError, catchCallError } from "./socket.js";

/** @typedef {import("./api").Query} Query */

const MAX_FILTER_NOTICES = 50;

export class SubscriptionManager {
  /**
   * The query of the current or most recent subscription.
   * @type {Query | undefined}
   */
  query;
  isPaused = false;

  /** @type {Query | undefined} */
  #desiredQuery;
  #isSubscribed = false;
  /**
   * Warnings about the subscription, by topic, so that a newer one replaces the older.
   * @type {Map<string, string>}
   */
  #warnings = new Map();
  /**
   * Maps each notice about the filter to the brokers that sent it.
   * @type {Map<string, string[]>}
   */
  #filterNotices = new Map();
  #lostCount = 0;
  #socket;
  #store;

  /** @param {import("./socket.js").Socket} socket @param {import("./store.js").EventStore} store */
  constructor(socket, store) {
    this.#socket = socket;
    this.#store = store;
    socket.onSubscriptionMessage = (message, sizeBytes) => this.#handleMessage(message, sizeBytes);
    setInterval(() => store.removeUnkeyed((entry) => entry.expiresAt < performance.now()), 1000);
  }

  /** @param {Query} query */
  setQuery(query) {
    this.#desiredQuery = query;
    this.#syncSubscription();
  }

  /** @param {boolean} isPaused */
  setPaused(isPaused) {
    this.isPaused = isPaused;
    this.#syncSubscription();
  }

  /** Records that the subscription ended with its WebSocket. */
  handleDisconnect() {
    this.#isSubscribed = false;
  }

  clearUnreachableWarning() {
    if (this.#warnings.has("unreachable")) this.#setWarning("unreachable", "");
  }

  /** Subscribes, updates or unsubscribes, so that the broker's state matches `#desiredQuery` and `isPaused`. */
  #syncSubscription = serializeCalls(async () => {
    const desired = this.#desiredQuery, current = this.#isSubscribed ? this.query : undefined;
    if (!desired) return;
    try {
      if (this.isPaused) {
        await this.#socket.call("Unsubscribe");
        this.#isSubscribed = false;
      } else if (current?.pattern !== desired.pattern || current.filter !== desired.filter) {
        // Update would not resend the events that still match, so their old scores would stay on the map.
        await this.#socket.call("Subscribe", desired);
        this.#isSubscribed = true;
        this.query = desired;
        this.#lostCount = 0;
        this.#warnings.clear();
        this.#filterNotices.clear();
        getElement("filter-notices").hidden = true;
        this.#store.reset();
      } else if (current.threshold !== desired.threshold) {
        await this.#socket.call("Update", { filter: desired.filter, threshold: desired.threshold });
        this.query = desired;
        this.#store.removeUnkeyed((entry) => entry.event.score < desired.threshold - 1e-9);
        this.#store.commitChanges();
      }
      this.#setWarning("error", "");
    } catch (error) {
      this.#showError(catchCallError(error));
    }
  });

  /** @param {CallError} error */
  #showError(error) {
    if (error.code !== "Offline") this.#setWarning("error", `The subscription failed: ${error.message}`);
  }

  /** @param {import("./api").Message} message @param {number} sizeBytes */
  #handleMessage({ items = [], error }, sizeBytes) {
    for (const { event, left, gap, notice, snapshotEnd } of items) {
      if (event) this.#store.putEvent(event, sizeBytes / items.length);
      else if (left) this.#store.removeKey(left);
      else if (notice) this.#addFilterNotice(notice.message, notice.broker ?? "");
      else if (gap) {
        this.#lostCount += gap.lost ?? Infinity;
        const lost = this.#lostCount < Infinity ? formatQuantity(this.#lostCount, "matching event") : "An unknown number of matching events";
        this.#setWarning("gap", `${lost} did not arrive. The last gap was at ${gap.broker || "this broker"}: ${gap.reason}.`);
      } else if (snapshotEnd) {
        this.#store.endSnapshot();
        if (snapshotEnd.unreached) this.#setWarning("unreachable", `Events published at ${snapshotEnd.unreached.join(", ")} are missing until the connection is restored.`);
      }
    }
    this.#store.commitChanges();
    if (error) {
      this.#isSubscribed = false;
      this.#showError(new CallError(error));
      setTimeout(this.#syncSubscription, 2000);
    }
  }

  /**
   * Each broker reports only on the events published there, so a broad pattern causes many notices.
   * @param {string} message
   * @param {string} broker
   */
  #addFilterNotice(message, broker) {
    if (this.#filterNotices.size < MAX_FILTER_NOTICES) this.#filterNotices.set(message, [...(this.#filterNotices.get(message) ?? []), broker]);
    setChildren(getElement("filter-notice-count"), [`${formatQuantity(this.#filterNotices.size, "notice")} about this filter`]);
    setChildren(getElement("filter-notice-list"), [...this.#filterNotices].map(([text, brokers]) => createHTML("p", { class: "notice" }, `At ${brokers.join(", ")}: ${text}`)));
    getElement("filter-notices").hidden = false;
  }

  /** @param {string} topic @param {string} text empty to remove the warning */
  #setWarning(topic, text) {
    this.#warnings.delete(topic);
    if (text) this.#warnings.set(topic, text);
    setChildren(getElement("warnings"), [...this.#warnings.values()].map((notice) => createHTML("p", { class: "notice" }, notice)));
  }
}
