// Renders a filter's terms with their membership curves, and an event's membership in each term.

import { createHTML, createSVG } from "./dom.js";
import { formatDistance, formatSignificant, formatTime, truncateText } from "./format.js";
import { clamp } from "./viewport.js";

/** @typedef {import("./api").Term} Term */
/** @typedef {import("./api").Curve} Curve */

const MAX_TERMS = 64;
const WIDTH = 280, TOP = 5, BOTTOM = 41, MARGIN = 5;

/** @param {Term[]} terms @param {(term: Term) => HTMLElement} renderTerm */
function renderTermList(terms, renderTerm) {
  const elements = terms.slice(0, MAX_TERMS).flatMap((term, i) =>
    [i > 0 && term.group !== terms[i - 1].group && createHTML("p", { class: "or" }, "or"), renderTerm(term)]);
  return [...elements, terms.length > MAX_TERMS && createHTML("p", { class: "muted" }, `and ${terms.length - MAX_TERMS} more terms`)];
}

/** @param {Term} term */
const describeWeight = (term) => (term.soft ? `${Math.round(term.weight * 100)}% of score` : "must hold");

/**
 * Renders `terms` for the editor, each with its membership curve.
 * @param {Term[]} terms
 */
export const renderTermCards = (terms) =>
  renderTermList(terms, (term) =>
    createHTML("div", { class: "term" },
      createHTML("div", { class: "split-row" }, createHTML("code", {}, truncateText(term.text, 160)), createHTML("span", { class: "tag" }, describeWeight(term))),
      term.curve && renderCurve(term.curve, term.cut),
      term.soft && createHTML("p", { class: "muted" }, term.reach)));

/**
 * Renders `terms` for the details panel, each with the selected event's membership.
 * @param {Term[]} terms
 */
export const renderTermScores = (terms) =>
  renderTermList(terms, (term) =>
    createHTML("div", { class: "term-score" },
      createHTML("div", { class: "split-row" }, createHTML("code", {}, truncateText(term.text, 160)),
        createHTML("b", {}, term.soft ? term.membership.toFixed(2) : term.membership ? "holds" : "fails")),
      term.soft && createHTML("div", { class: "split-row" },
        createHTML("progress", { value: term.membership, "aria-label": "Membership" }), createHTML("span", { class: "muted" }, describeWeight(term)))));

/** @param {Curve} curve @param {number} x */
function formatAxisValue({ unit }, x) {
  if (unit === "metres") return x ? formatDistance(x) : "edge";
  return unit === "seconds" ? formatTime(x * 1000) : formatSignificant(x, 6);
}

/** @param {Curve} curve @param {number} minMembership the minimum membership of a matching event */
function renderCurve(curve, minMembership) {
  const { x: xs, membership } = curve, first = xs[0], last = xs[xs.length - 1];
  const toPixelX = (/** @type {number} */ value) => MARGIN + clamp((value - first) / (last - first || 1), 0, 1) * (WIDTH - 2 * MARGIN);
  const toPixelY = (/** @type {number} */ value) => BOTTOM - value * (BOTTOM - TOP);
  const points = xs.map((value, i) => `${toPixelX(value).toFixed(1)},${toPixelY(membership[i]).toFixed(1)}`).join(" ");
  // Label the points where membership drops below 1, then the ends of the axis, skipping labels that would overlap.
  const corners = xs.filter((_, i) => membership[i] === 1 && (membership[i - 1] < 1 || membership[i + 1] < 1));
  /** @type {number[]} */
  const ticks = [];
  for (const value of [...corners, first, last]) {
    if (ticks.every((other) => Math.abs(toPixelX(other) - toPixelX(value)) > 60)) ticks.push(value);
  }
  const chooseAnchor = (/** @type {number} */ x) => (x < 30 ? "start" : x > WIDTH - 30 ? "end" : "middle");
  const description = `Membership from ${formatAxisValue(curve, first)} to ${formatAxisValue(curve, last)}`;
  return createSVG("svg", { class: "curve", viewBox: `0 0 ${WIDTH} 58`, role: "img", "aria-label": description },
    createSVG("polygon", { points: `${toPixelX(first)},${BOTTOM} ${points} ${toPixelX(last)},${BOTTOM}` }),
    createSVG("path", { class: "axis", d: `M${MARGIN},${BOTTOM}H${WIDTH - MARGIN}${ticks.map((value) => `M${toPixelX(value)},${BOTTOM}v3`).join("")}` }),
    minMembership > 0 && minMembership < 1 && createSVG("path", { class: "min-membership", d: `M${MARGIN},${toPixelY(minMembership)}H${WIDTH - MARGIN}` }),
    createSVG("polyline", { points }),
    curve.hasEvent && createSVG("path", { class: "event", d: `M${toPixelX(curve.eventX)},${TOP - 4}V${BOTTOM}` }),
    ...ticks.map((value) => createSVG("text", { x: toPixelX(value), y: 54, "text-anchor": chooseAnchor(toPixelX(value)) }, formatAxisValue(curve, value))));
}
