// Formats values for display.

/** @typedef {import("./api").EventData} EventData */
/** @typedef {import("./api").Value} Value */

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number | string | undefined} n */
export const formatCount = (n) => integerFormat.format(Number(n ?? 0));

/** @param {number | string | undefined} n @param {string} noun */
export const formatQuantity = (n, noun) => `${formatCount(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;

/** @param {number} n @param {number} digits the number of significant digits */
export const formatSignificant = (n, digits = 3) => String(Number(n.toPrecision(digits)));

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 1) return `${seconds < 0.001 ? "<1" : Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${formatSignificant(seconds, seconds < 100 ? 2 : 3)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${formatCount(seconds / 3600)} h`;
}

/**
 * Formats a time in UTC, without the date if it is within 12 hours of now.
 * @param {number} time Unix milliseconds
 */
export const formatTime = (time) => new Date(time).toISOString().slice(Math.abs(Date.now() - time) < 43_200_000 ? 11 : 0, 19).replace("T", " ");

/** @param {number} bytesPerSecond */
export function formatBitRate(bytesPerSecond) {
  const bitsPerSecond = bytesPerSecond * 8;
  return bitsPerSecond < 1e6 ? `${formatSignificant(bitsPerSecond / 1e3, bitsPerSecond < 1e5 ? 2 : 3)} kbit/s` : `${formatSignificant(bitsPerSecond / 1e6)} Mbit/s`;
}

/** @param {number} meters @param {string} separator inserted before the unit */
export const formatDistance = (meters, separator = " ") =>
  (meters < 1000 ? `${formatSignificant(meters)}${separator}m` : `${formatSignificant(meters / 1000)}${separator}km`);

/** @param {string} text @param {number} maxLength */
export const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

/** @param {Value} value */
export const formatValue = (value) => (typeof value !== "object" ? String(value) : "time" in value ? value.time : value.integer);

/**
 * Returns the attributes that are present.
 * @param {EventData} event
 * @returns {[string, Value][]}
 */
export const listAttributes = (event) =>
  (event.names ?? []).flatMap((name, i) => {
    const value = event.values?.[i] ?? null;
    return value === null ? [] : [[name, value]];
  });

/**
 * Returns the callsign or name of `event`, or else its key, or else its type.
 * @param {EventData} event
 */
export function getDisplayName(event) {
  const nameAttribute = listAttributes(event).find(([name, value]) => /^(callsign|name|vesselname)$/i.test(name) && value);
  return nameAttribute ? formatValue(nameAttribute[1]) : event.key ?? event.type;
}

/**
 * Returns the brokers that `event` passed through, from its origin to `localBroker`.
 * @param {EventData} event
 * @param {string} localBroker
 */
export const getRoute = (event, localBroker) => (event.origin === localBroker ? [localBroker] : [event.origin, ...(event.via ?? []), localBroker]);
