// Polylines on the map: the coastline, an operator's GeoJSON and a filter's areas.

/** @typedef {import("./viewport.js").Viewport} Viewport */
/** @typedef {import("./viewport.js").Bounds & {lat: number[], lon: number[]}} Polyline */
/** @typedef {{geometryType: string, name: string, lines: Polyline[]}} Feature geometryType is "MultiPoint", "MultiLineString" or "MultiPolygon". */

/** @param {import("./api").Ring} ring @returns {Polyline} */
export function createPolyline({ lat, lon }) {
  const findMin = (/** @type {number[]} */ list) => list.reduce((a, b) => Math.min(a, b), Infinity);
  const findMax = (/** @type {number[]} */ list) => list.reduce((a, b) => Math.max(a, b), -Infinity);
  return { lat, lon, south: findMin(lat), north: findMax(lat), west: findMin(lon), east: findMax(lon) };
}

/**
 * Fetches a FeatureCollection in the normalized form that ../overlay.go produces.
 * @param {string} url
 * @returns {Promise<Feature[]>}
 */
export async function loadFeatures(url) {
  /** @type {{features?: {properties?: {name?: unknown}, geometry: {type: string, coordinates: any[]}}[]}} */
  const { features = [] } = await (await fetch(url)).json();
  return features.map(({ properties, geometry: { type, coordinates } }) => {
    /** @type {number[][][]} */
    const lines = type === "MultiPolygon" ? coordinates.flat() : type === "MultiPoint" ? [coordinates] : coordinates;
    return { geometryType: type, name: String(properties?.name ?? ""), lines: lines.map((line) => createPolyline({ lon: line.map((p) => p[0]), lat: line.map((p) => p[1]) })) };
  });
}

/**
 * Starts a new canvas path that contains `lines`, once for each visible copy of the world.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} view
 * @param {Polyline[]} lines
 */
export function tracePolylines(context, view, lines) {
  const [north, west] = view.unproject(0, 0), [south, east] = view.unproject(view.width, view.height);
  context.beginPath();
  for (const line of lines) {
    if (line.north < south || line.south > north) continue;
    for (let lonOffset = 360 * Math.ceil((west - line.east) / 360); line.west + lonOffset <= east; lonOffset += 360) {
      traceWorldCopy(context, view, line, view.width / 2 + (lonOffset - view.lon) * view.lonScale);
    }
  }
}

/**
 * Adds `line` to the path. It skips points within 2 pixels of the previous one, and runs of points outside the same edge of the view.
 * @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Polyline} line @param {number} originX the x of longitude 0
 */
function traceWorldCopy(context, view, { lat, lon }, originX) {
  // A Cohen-Sutherland outcode has one bit for each edge that the point is outside of.
  const computeOutcode = (/** @type {number} */ x, /** @type {number} */ y) =>
    +(x < -4) | (+(x > view.width + 4) << 1) | (+(y < -4) << 2) | (+(y > view.height + 4) << 3);
  let lastX = originX + lon[0] * view.lonScale, lastY = view.projectY(lat[0]);
  context.moveTo(lastX, lastY);
  for (let i = 1; i < lat.length; i++) {
    const x = originX + lon[i] * view.lonScale, y = view.projectY(lat[i]);
    if (i + 1 < lat.length) {
      if (Math.abs(x - lastX) + Math.abs(y - lastY) < 2) continue;
      if (computeOutcode(lastX, lastY) & computeOutcode(x, y) & computeOutcode(originX + lon[i + 1] * view.lonScale, view.projectY(lat[i + 1]))) continue;
    }
    context.lineTo(x, y);
    lastX = x;
    lastY = y;
  }
}
