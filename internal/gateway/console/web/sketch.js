// An area that the user is drawing on the map, and its conversion to filter text.

import { strokePath } from "./basemap.js";
import { formatDistance } from "./format.js";
import { METERS_PER_DEGREE, wrapLongitude } from "./viewport.js";

/** @typedef {import("./viewport.js").LatLon} LatLon */

/** @type {Record<string, string>} */
const HINTS = {
  circle: "Click the centre, then the edge.",
  box: "Click two opposite corners.",
  polygon: "Click each corner, and the last one twice.",
};

/**
 * Returns the great-circle distance in meters, by the haversine formula.
 * @param {LatLon} a
 * @param {LatLon} b
 */
function computeDistance(a, b) {
  const radiansPerDegree = Math.PI / 180;
  const computeHaversine = (/** @type {number} */ degrees) => Math.sin((degrees * radiansPerDegree) / 2) ** 2;
  const h = computeHaversine(b[0] - a[0]) + Math.cos(a[0] * radiansPerDegree) * Math.cos(b[0] * radiansPerDegree) * computeHaversine(b[1] - a[1]);
  return ((2 * Math.asin(Math.sqrt(Math.min(h, 1)))) / radiansPerDegree) * METERS_PER_DEGREE;
}

export class Sketch {
  /**
   * The pointer's position, for the preview of the next point.
   * @type {LatLon | undefined}
   */
  cursor;
  /**
   * The vertices. Their longitudes are unwrapped relative to the first.
   * @type {LatLon[]}
   */
  #positions = [];

  /** @param {string} tool "circle", "box" or "polygon" */
  constructor(tool) {
    this.tool = tool;
    this.hint = `${HINTS[tool]} Arrows and Enter work too; Esc cancels.`;
  }

  /**
   * Adds a point. If that completes the area, returns its filter condition and a tolerance proportional to its size.
   * @param {LatLon} position @param {import("./viewport.js").Viewport} view
   * @returns {{condition: string, tolerance: string} | undefined}
   */
  addPoint([lat, lon], view) {
    const positions = this.#positions, last = positions.at(-1);
    const isNear = (/** @type {LatLon} */ other) => Math.hypot(wrapLongitude(lon - other[1]) * view.lonScale, (lat - other[0]) * view.scale) < 8;
    const isClosing = last && (isNear(last) || isNear(positions[0]));
    if (!isClosing) positions.push(this.#unwrapPosition([lat, lon], view));
    if (this.tool === "polygon" ? !isClosing || positions.length < 3 : positions.length < 2) return undefined;

    const digits = Math.max(1, Math.ceil(Math.log10(view.scale)));
    const roundDegrees = (/** @type {number} */ n) => Number(n.toFixed(digits));
    const formatPosition = (/** @type {number} */ y, /** @type {number} */ x, separator = ", ") => `${roundDegrees(y)}${separator}${roundDegrees(wrapLongitude(x))}`;
    const [a, b] = positions, size = Math.max(...positions.map((position) => computeDistance(a, position)));
    const west = Math.min(a[1], b[1]), east = Math.min(Math.max(a[1], b[1]), west + 359.8);
    const condition =
      this.tool === "circle" ? `within(${formatPosition(...a)}, ${formatDistance(size, "")})`
      : this.tool === "box" ? `box(${formatPosition(Math.min(a[0], b[0]), west)}, ${formatPosition(Math.max(a[0], b[0]), east)})`
      : `polygon(${positions.map((position) => formatPosition(...position, " ")).join(", ")})`;
    return { condition, tolerance: formatDistance(Number((size / (this.tool === "circle" ? 2 : 5)).toPrecision(1)), "") };
  }

  /** @param {import("./scene.js").Scene} scene */
  paint({ context, view, colors, drawLabel }) {
    const positions = this.cursor ? [...this.#positions, this.#unwrapPosition(this.cursor, view)] : this.#positions;
    if (!this.#positions.length) return;
    const points = positions.map(([lat, lon]) => [view.projectX(positions[0][1]) + (lon - positions[0][1]) * view.lonScale, view.projectY(lat)]);
    const [x, y] = points[0], [endX, endY] = points[points.length - 1];
    context.beginPath();
    if (this.tool === "circle") context.arc(x, y, Math.hypot(endX - x, endY - y), 0, 2 * Math.PI);
    else if (this.tool === "box") context.rect(x, y, endX - x, endY - y);
    else for (const [cornerX, cornerY] of [...points, points[0]]) context.lineTo(cornerX, cornerY);
    for (const [cornerX, cornerY] of points) context.rect(cornerX - 2, cornerY - 2, 4, 4);
    strokePath(context, colors.accent, 2);
    if (this.tool === "circle") drawLabel(formatDistance(computeDistance(positions[0], positions[positions.length - 1])), endX, endY, colors.text);
  }

  /**
   * Removes the 360-degree jump in longitude that results from panning across the antimeridian.
   * @param {LatLon} position
   * @param {import("./viewport.js").Viewport} view
   * @returns {LatLon}
   */
  #unwrapPosition([lat, lon], view) {
    const first = this.#positions[0];
    return first ? [lat, first[1] - wrapLongitude(first[1] - view.lon) + (lon - view.lon)] : [lat, lon];
  }
}
