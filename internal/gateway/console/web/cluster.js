// Polls the broker for its members, counters and subscriptions, and shows them.

import { renderDiagram } from "./diagram.js";
import { createHTML, getElement, serializeCalls, setChildren } from "./dom.js";
import { formatBitRate, formatCount, formatDuration, formatQuantity, formatSignificant, getDisplayName, getRoute, truncateText } from "./format.js";
import { CallError, catchCallError } from "./socket.js";

/** @typedef {import("./api").Member} Member */
/** @typedef {import("./api").Backlog} Backlog */
/** @typedef {Member & {isUnreachable: boolean, status: string, traffic?: {sent: number, received: number}}} Peer */

/** A link is marked as slow if its RTT or the age of its oldest queued event exceeds these limits. */
const SLOW_RTT_SECONDS = 0.25, SLOW_BACKLOG_SECONDS = 2;
const MAX_SUBSCRIPTIONS = 100;

/** Computes per-second rates from the values of counters in consecutive polls. */
class RateTracker {
  /** @type {Map<string, {value: number, time: number}>} */
  #previousSamples = new Map();
  /** @type {Map<string, {value: number, time: number}>} */
  #currentSamples = new Map();

  /** Starts a poll, and discards the counters that the last poll did not sample. */
  startPoll() {
    [this.#previousSamples, this.#currentSamples] = [this.#currentSamples, new Map()];
  }

  /**
   * Records the value of the named counter and returns its rate. Returns NaN for the first sample, and after a reset.
   * @param {string} name
   * @param {string} counter
   */
  sampleRate(name, counter) {
    const sample = { value: Number(counter), time: performance.now() }, previous = this.#previousSamples.get(name);
    this.#currentSamples.set(name, sample);
    return previous && sample.value >= previous.value ? ((sample.value - previous.value) * 1000) / (sample.time - previous.time) : NaN;
  }
}

/** @param {number} rate */
const formatRate = (rate) => (Number.isNaN(rate) ? "–" : `${rate < 10 ? formatSignificant(rate, 2) : formatCount(rate)}/s`);

/** @param {Backlog | undefined} backlog */
const getLagSeconds = (backlog) => (Number(backlog?.events) ? parseFloat(backlog?.age ?? "0") : 0);

/** @param {Backlog | undefined} backlog */
function formatBacklogCells(backlog) {
  const dropped = Object.entries(backlog?.dropped ?? {}).map(([reason, n]) => `${formatCount(n)} ${reason}`);
  return [backlog && formatCount(backlog.events), getLagSeconds(backlog) > 0 && formatDuration(getLagSeconds(backlog)), dropped.join(", ")];
}

/** @param {import("./dom.js").Child[]} cells @param {string} className */
const renderRow = (cells, className) => createHTML("tr", { class: className }, ...cells.map((cell) => createHTML("td", {}, cell || "–")));

export class Cluster {
  /**
   * Called after each poll.
   * @type {(members: Member[]) => void}
   */
  onMembers = () => {};

  #rates = new RateTracker();
  #socket;
  #store;

  /** @param {import("./socket.js").Socket} socket @param {import("./store.js").EventStore} store */
  constructor(socket, store) {
    this.#socket = socket;
    this.#store = store;
    setInterval(this.poll, 1000);
  }

  poll = serializeCalls(async () => {
    const isVisible = !getElement("cluster").hidden && !document.hidden;
    const [members, stats, subscriptions] = await Promise.all([
      this.#socket.call("Members").catch(catchCallError),
      isVisible && this.#socket.call("Stats").catch(catchCallError),
      isVisible && this.#socket.call("Subscriptions", { pageSize: MAX_SUBSCRIPTIONS, furthestBehind: true }).catch(catchCallError),
    ]);
    if (members instanceof CallError) return;
    this.#rates.startPoll();
    const peers = members.members.map((member) => this.#createPeer(member));
    this.onMembers(members.members);
    this.#showAlarm(peers.filter((peer) => peer.isUnreachable));
    if (!stats || !subscriptions) return;
    this.#showLinks(peers);
    this.#showStats(stats);
    if (!(subscriptions instanceof CallError)) this.#showSubscriptions(subscriptions.subscriptions, Number(subscriptions.total));
  });

  /** @param {Member} member @returns {Peer} */
  #createPeer(member) {
    const { name, link, backlog } = member, isUnreachable = member.state !== "alive";
    const isSlow = parseFloat(link?.roundTrip ?? "0") > SLOW_RTT_SECONDS || getLagSeconds(backlog) > SLOW_BACKLOG_SECONDS;
    const sent = link ? this.#rates.sampleRate(`to ${name}`, link.bytesSent) : NaN;
    const received = link ? this.#rates.sampleRate(`from ${name}`, link.bytesReceived) : NaN;
    const status = member.self ? "self" : isUnreachable ? "unreachable" : isSlow ? "slow" : "alive";
    return { ...member, isUnreachable, status, traffic: Number.isNaN(sent + received) ? undefined : { sent, received } };
  }

  /** @param {Peer[]} unreachablePeers */
  #showAlarm(unreachablePeers) {
    const peerCount = unreachablePeers.length;
    const retainedCount = unreachablePeers.reduce((sum, peer) => sum + Number(peer.backlog?.events ?? 0), 0);
    const subject = peerCount === 1 ? truncateText(unreachablePeers[0].name, 32) : formatQuantity(peerCount, "broker");
    setChildren(getElement("unreachable"), [peerCount > 0 && `${subject} cut off`]);
    setChildren(getElement("retained"), [retainedCount > 0 && ` · ${formatQuantity(retainedCount, "event")} held`]);
    getElement("alarm").hidden = !peerCount;
  }

  /** @param {Peer[]} peers */
  #showLinks(peers) {
    const event = this.#store.selected?.event, brokers = event ? getRoute(event, peers.find((peer) => peer.self)?.name ?? "") : [];
    setChildren(getElement("diagram"), [renderDiagram(peers, brokers)]);
    setChildren(getElement("route-description"), [
      !event ? "Select an event in the picture to see its route."
      : brokers.length > 1 ? `The arrows show the route of ${truncateText(getDisplayName(event), 40)}: ${brokers.join(" → ")}.`
      : `${truncateText(getDisplayName(event), 40)} was published at this broker.`,
    ]);
    setChildren(getElement("links"), peers.filter((peer) => !peer.self).map(({ name, site, isUnreachable, status, via, link, traffic, backlog }) => renderRow([
      createHTML("b", {}, name), site, createHTML("span", { class: "state" }, isUnreachable ? "cut off" : via ? `through ${via}` : status),
      !isUnreachable && link?.roundTrip && formatDuration(parseFloat(link.roundTrip)),
      traffic && formatBitRate(traffic.sent), traffic && formatBitRate(traffic.received),
      ...formatBacklogCells(backlog),
    ], status)));
  }

  /** @param {import("./api").Stats | CallError} stats */
  #showStats(stats) {
    if (stats instanceof CallError) return setChildren(getElement("stats"), [createHTML("p", { class: "notice" }, stats.message)]);
    const renderTile = (/** @type {string} */ name, /** @type {string} */ value) =>
      createHTML("div", { class: "card" }, createHTML("b", {}, value), createHTML("span", { class: "muted" }, name));
    const renderRateTile = (/** @type {string} */ name, /** @type {string} */ counter) => renderTile(name, formatRate(this.#rates.sampleRate(name, counter)));
    setChildren(getElement("stats"), [
      renderRateTile("published here", stats.published), renderRateTile("delivered here", stats.delivered),
      renderRateTile("copies sent", stats.copiesSent), renderRateTile("copies relayed", stats.relayed),
      renderTile("waiting", formatCount(stats.backlog?.events)), renderTile("keys retained", formatCount(stats.keys)),
      stats.diskError && createHTML("p", { class: "notice" }, `The disk is failing: ${stats.diskError}`),
    ]);
  }

  /** @param {import("./api").Subscription[]} subscriptions @param {number} total */
  #showSubscriptions(subscriptions, total) {
    const withRates = subscriptions.map((s) => ({ ...s, rate: this.#rates.sampleRate(`subscription ${s.number}`, s.delivered) }));
    const isTruncated = total > subscriptions.length;
    if (!isTruncated) withRates.sort((a, b) => Number(a.number) - Number(b.number));
    setChildren(getElement("subscription-count"), [isTruncated ? `the ${subscriptions.length} furthest behind, of ${formatCount(total)}` : formatCount(total)]);
    setChildren(getElement("subscriptions"), withRates.map((s) => renderRow([
      createHTML("span", {}, createHTML("b", {}, [s.owner, s.durable].filter(Boolean).join("/") || `#${s.number}`),
        !s.connected && createHTML("span", { class: "tag warning" }, "disconnected")),
      createHTML("code", {}, s.pattern),
      s.filter && createHTML("code", {}, `${truncateText(s.filter, 200)} `, createHTML("span", { class: "muted" }, `at ${s.threshold}`)),
      formatRate(s.rate), ...formatBacklogCells(s.backlog).slice(0, 2), formatCount(s.gaps),
    ], getLagSeconds(s.backlog) > SLOW_BACKLOG_SECONDS ? "slow" : "")));
  }
}
