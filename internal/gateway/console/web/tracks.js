// Paints the events. The level of detail decreases as the number of visible events increases.

import { strokePath } from "./basemap.js";
import { getDisplayName } from "./format.js";
import { getScoreBucket } from "./theme.js";
import { wrapLongitude } from "./viewport.js";

/** @typedef {import("./store.js").Entry} Entry */
/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {{entry: Entry, x: number, y: number}} Marker */

const MAX_LABELED_MARKERS = 80, MAX_DETAILED_MARKERS = 600;

/**
 * Returns the entries that are inside `view`, with their pixel coordinates.
 * @param {Scene["view"]} view
 * @param {Iterable<Entry>} entries
 */
export function projectVisibleEntries(view, entries) {
  /** @type {Marker[]} */
  const markers = [];
  for (const entry of entries) {
    const { at } = entry.event;
    if (!at) continue;
    const x = view.projectX(at[1]), y = view.projectY(at[0]);
    if (view.contains(x, y)) markers.push({ entry, x, y });
  }
  return markers;
}

/** @param {Scene} scene @param {Marker[]} markers @param {Entry | undefined} selected @param {number} threshold */
export function paintTracks(scene, markers, selected, threshold) {
  const { context, colors } = scene;
  /** @type {Marker[][]} */
  const markersByBucket = colors.scoreBuckets.map(() => []);
  for (const marker of markers) markersByBucket[getScoreBucket(marker.entry.event.score, threshold)].push(marker);
  markersByBucket.forEach((bucket, i) => {
    context.fillStyle = colors.scoreBuckets[i];
    for (const marker of bucket) {
      if (markers.length > MAX_DETAILED_MARKERS) context.fillRect(Math.round(marker.x) - 1, Math.round(marker.y) - 1, 3, 3);
      else paintDetailedMarker(scene, marker, colors.scoreBuckets[i]);
    }
  });
  for (const marker of markers.filter(({ entry }) => entry === selected)) {
    paintDetailedMarker(scene, marker, colors.scoreBuckets[getScoreBucket(marker.entry.event.score, threshold)]);
    context.beginPath();
    context.arc(marker.x, marker.y, 12, 0, 2 * Math.PI);
    strokePath(context, colors.text, 1.5);
    scene.drawLabel(getDisplayName(marker.entry.event), marker.x, marker.y, colors.text, 17);
  }
  if (markers.length > MAX_LABELED_MARKERS) return;
  for (const { x, y } of markers) scene.reservePoint(x, y);
  // Use a stable order, so that overlapping labels do not flicker.
  for (const { entry, x, y } of [...markers].sort((a, b) => a.entry.sequence - b.entry.sequence)) {
    if (entry.event.key && entry !== selected) scene.drawLabel(getDisplayName(entry.event), x, y, colors.text);
  }
}

/**
 * Paints a trail and an arrow for an entry that has moved, and a dot otherwise.
 * @param {Scene} scene
 * @param {Marker} marker
 * @param {string} color
 */
function paintDetailedMarker({ context, view, colors }, { entry: { trail }, x, y }, color) {
  let heading = NaN;
  context.beginPath();
  context.moveTo(x, y);
  // Accumulate longitude differences, so that the trail is continuous across the antimeridian.
  for (let i = trail.length - 4, trailX = x; i >= 0; i -= 2) {
    trailX += wrapLongitude(trail[i + 1] - trail[i + 3]) * view.lonScale;
    context.lineTo(trailX, view.projectY(trail[i]));
    if (Number.isNaN(heading)) heading = Math.atan2(y - view.projectY(trail[i]), x - trailX);
  }
  context.globalAlpha = 0.5;
  strokePath(context, color, 1.5);
  context.globalAlpha = 1;
  context.beginPath();
  if (Number.isNaN(heading)) {
    context.arc(x, y, 4.5, 0, 2 * Math.PI);
  } else {
    for (const [angle, length] of [[0, 8], [2.45, 7.5], [Math.PI, 2.5], [-2.45, 7.5]]) {
      context.lineTo(x + length * Math.cos(heading + angle), y + length * Math.sin(heading + angle));
    }
    context.closePath();
  }
  strokePath(context, colors.sea, 2);
  context.fillStyle = color;
  context.fill();
}
