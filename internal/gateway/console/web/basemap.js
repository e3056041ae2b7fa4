// Paints the base map under the events: sea, land, grid, overlay, the filter's areas and the scale bar.

import { formatDistance } from "./format.js";
import { createPolyline, tracePolylines } from "./shapes.js";
import { METERS_PER_DEGREE, wrapLongitude } from "./viewport.js";

/** @typedef {import("./shapes.js").Feature} Feature */
/** @typedef {import("./scene.js").Scene} Scene */

/** @param {Scene} scene @param {Feature[]} land @param {Feature[]} overlay @param {import("./api").Term[]} terms */
export function paintBaseMap(scene, land, overlay, terms) {
  const { context, view, colors } = scene;
  context.fillStyle = colors.sea;
  context.fillRect(0, 0, view.width, view.height);
  for (const { lines } of land) {
    tracePolylines(context, view, lines);
    fillPath(context, colors.land, 1);
    strokePath(context, colors.coast, 1);
  }
  paintGrid(scene);
  for (const feature of overlay) paintFeature(scene, feature);
  for (const term of terms) {
    tracePolylines(context, view, term.toleranceArea.map(createPolyline));
    fillPath(context, colors.accent, 0.05);
    strokePath(context, colors.accent, 1, [1, 4]);
    tracePolylines(context, view, term.reachArea.map(createPolyline));
    fillPath(context, colors.accent, 0.05);
    strokePath(context, colors.accent, 1, [6, 4]);
    tracePolylines(context, view, term.area.map(createPolyline));
    fillPath(context, colors.accent, 0.06);
    strokePath(context, colors.accent, 1.5);
  }
  paintScaleBar(scene);
}

/** @param {CanvasRenderingContext2D} context @param {string} color @param {number} opacity */
function fillPath(context, color, opacity) {
  context.fillStyle = color;
  context.globalAlpha = opacity;
  context.fill("evenodd");
  context.globalAlpha = 1;
}

/** @param {CanvasRenderingContext2D} context @param {string} color @param {number} width @param {number[]} dash */
export function strokePath(context, color, width, dash = []) {
  context.strokeStyle = color;
  context.lineWidth = width;
  context.setLineDash(dash);
  context.stroke();
  context.setLineDash([]);
}

/** @param {Scene} scene @param {Feature} feature */
function paintFeature({ context, view, colors, drawLabel }, { geometryType, name, lines }) {
  if (geometryType === "MultiPoint") {
    context.beginPath();
    lines[0].lat.forEach((lat, i) => context.rect(view.projectX(lines[0].lon[i]) - 3, view.projectY(lat) - 3, 6, 6));
  } else {
    tracePolylines(context, view, lines);
  }
  if (geometryType !== "MultiLineString") fillPath(context, colors.overlay, 0.12);
  strokePath(context, colors.overlay, 1.25);
  if (!name || !lines[0]?.lat.length) return;
  const { lat, lon, south, west, north, east } = lines[0], middle = lat.length >> 1;
  if (geometryType === "MultiPolygon") drawLabel(name, view.projectX((west + east) / 2), view.projectY((south + north) / 2), colors.overlay, -context.measureText(name).width / 2);
  else drawLabel(name, view.projectX(lon[middle]), view.projectY(lat[middle]), colors.overlay);
}

/**
 * Returns the largest of 1, 2 or 5 times a power of ten that does not exceed `limit`.
 * @param {number} limit
 */
function roundDownToStep(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * (limit >= 5 * power ? 5 : limit >= 2 * power ? 2 : 1);
}

/** @param {Scene} scene */
function paintGrid({ context, view, colors }) {
  const [north, west] = view.unproject(0, 0), [south, east] = view.unproject(view.width, view.height);
  const chooseGridStep = (/** @type {number} */ scale) => (260 / scale >= 30 ? 30 : roundDownToStep(260 / scale));
  const formatDegrees = (/** @type {number} */ degrees, /** @type {string} */ hemispheres) => `${Number(Math.abs(degrees).toFixed(5))}°${hemispheres[+(degrees < 0)]}`;
  context.beginPath();
  context.fillStyle = colors.muted;
  for (let step = chooseGridStep(view.scale), i = Math.ceil(south / step); i * step <= north; i++) {
    const y = Math.round(view.projectY(i * step)) + 0.5;
    context.moveTo(0, y);
    context.lineTo(view.width, y);
    if (y > 70 && y < view.height - 70) context.fillText(formatDegrees(i * step, "NS"), 6, y - 4);
  }
  for (let step = chooseGridStep(view.lonScale), i = Math.ceil(west / step); i * step <= east; i++) {
    const x = Math.round((i * step - west) * view.lonScale) + 0.5;
    context.moveTo(x, 0);
    context.lineTo(x, view.height);
    if (view.lonScale * step > 40) context.fillText(formatDegrees(wrapLongitude(i * step), "EW"), x + 4, 12);
  }
  context.globalAlpha = 0.14;
  strokePath(context, colors.muted, 1);
  context.globalAlpha = 1;
}

/** @param {Scene} scene */
function paintScaleBar({ context, view, colors }) {
  const meters = roundDownToStep((120 / view.scale) * METERS_PER_DEGREE), length = (meters / METERS_PER_DEGREE) * view.scale;
  const right = view.width - 12, y = view.height - 26.5;
  context.beginPath();
  for (const [x, tickHeight] of [[right - length, 5], [right - length, 0], [right, 0], [right, 5]]) context.lineTo(x, y - tickHeight);
  strokePath(context, colors.muted, 1);
  context.fillStyle = colors.muted;
  context.fillText(formatDistance(meters), right - length + 5, y - 4);
}
