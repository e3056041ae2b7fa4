// Stores what the subscription has delivered: the newest event of each key, and the recent events without a key.

/** @typedef {import("./api").EventData} EventData */
/**
 * @typedef {object} Entry
 * @property {string} id
 * @property {EventData} event
 * @property {number[]} trail alternating latitudes and longitudes, ending with the current position
 * @property {number} expiresAt in the time base of performance.now()
 * @property {number} sizeBytes
 * @property {number} sequence increases with each new entry
 */

const MAX_KEYED_ENTRIES = 100_000, MAX_UNKEYED_ENTRIES = 5_000, MAX_BYTES = 64 << 20, MAX_TRAIL_POINTS = 40;

/** @param {{type: string, key?: string}} event */
const formatEntryId = ({ type, key }) => `${type} ${key}`;

/** Dispatches "change" after each batch of changes, and "select" when the selection changes. */
export class EventStore extends EventTarget {
  /**
   * Least recently updated first.
   * @type {Map<string, Entry>}
   */
  entries = new Map();
  /**
   * An entry stays selected after it is removed from `entries`.
   * @type {Entry | undefined}
   */
  selected;
  receivedCount = 0;
  /** Whether keys have been evicted to stay within the limits. */
  hasOverflowed = false;

  /** @type {Set<Entry>} */
  #unkeyed = new Set();
  /**
   * The previous subscription's entries, whose trails the snapshot may continue.
   * @type {Map<string, Entry>}
   */
  #previousEntries = new Map();
  #totalBytes = 0;
  #lastSequence = 0;

  /** @param {EventData} event @param {number} sizeBytes */
  putEvent(event, sizeBytes) {
    const sequence = ++this.#lastSequence, id = event.key ? formatEntryId(event) : String(sequence);
    const entry = this.entries.get(id) ?? this.#previousEntries.get(id) ??
      (this.selected?.id === id ? this.selected : { id, event, trail: [], expiresAt: 0, sizeBytes, sequence });
    this.#removeEntry(entry);
    entry.event = event;
    entry.sizeBytes = sizeBytes;
    entry.expiresAt = event.ttl ? performance.now() + event.ttl * 1000 : Infinity;
    const { trail } = entry, { at } = event;
    if (at && (at[0] !== trail.at(-2) || at[1] !== trail.at(-1))) {
      trail.push(at[0], at[1]);
      if (trail.length > 2 * MAX_TRAIL_POINTS) trail.splice(0, 2);
    }
    this.entries.set(id, entry);
    if (!event.key) this.#unkeyed.add(entry);
    this.#totalBytes += sizeBytes;
    this.receivedCount++;
  }

  /** @param {{type: string, key: string}} left */
  removeKey(left) {
    const entry = this.entries.get(formatEntryId(left));
    if (entry) this.#removeEntry(entry);
  }

  /** Empties the store for a new subscription. */
  reset() {
    this.#previousEntries = this.entries;
    this.entries = new Map();
    this.#unkeyed.clear();
    this.#totalBytes = 0;
    this.hasOverflowed = false;
    this.commitChanges();
  }

  /** Discards the previous subscription's entries once the new snapshot is complete. */
  endSnapshot() {
    this.#previousEntries = new Map();
  }

  /**
   * Removes the unkeyed entries for which `shouldRemove` is true. The broker reports removals only for keys.
   * @param {(entry: Entry) => boolean} shouldRemove
   */
  removeUnkeyed(shouldRemove) {
    const previousSize = this.#unkeyed.size;
    for (const entry of this.#unkeyed) if (shouldRemove(entry)) this.#removeEntry(entry);
    if (this.#unkeyed.size < previousSize) this.commitChanges();
  }

  /** @param {Entry | undefined} entry */
  select(entry) {
    this.selected = entry;
    this.dispatchEvent(new Event("select"));
    this.commitChanges();
  }

  /** Evicts the oldest entries beyond the limits and notifies listeners. Call it after a batch of `putEvent` and `removeKey`. */
  commitChanges() {
    for (const oldest of this.#unkeyed) {
      if (this.#unkeyed.size <= MAX_UNKEYED_ENTRIES && this.#totalBytes <= MAX_BYTES) break;
      this.#removeEntry(oldest);
    }
    for (const oldest of this.entries.values()) {
      if (this.entries.size - this.#unkeyed.size <= MAX_KEYED_ENTRIES && this.#totalBytes <= MAX_BYTES) break;
      this.#removeEntry(oldest);
      this.hasOverflowed = true;
    }
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Entry} entry */
  #removeEntry(entry) {
    if (this.entries.delete(entry.id)) this.#totalBytes -= entry.sizeBytes;
    this.#unkeyed.delete(entry);
  }
}
