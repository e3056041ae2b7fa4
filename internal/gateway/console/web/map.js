// The map: one canvas for the base map and one above it for the events.
// Each is repainted at most once per animation frame, and only after a change.

import { paintBaseMap } from "./basemap.js";
import { getElement, getTypedElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { addGestureListeners } from "./gestures.js";
import { beginScene } from "./scene.js";
import { loadFeatures } from "./shapes.js";
import { Sketch } from "./sketch.js";
import { readPalette, watchTheme } from "./theme.js";
import { paintTracks, projectVisibleEntries } from "./tracks.js";
import { computeBounds, Viewport } from "./viewport.js";

/** @typedef {import("./viewport.js").LatLon} LatLon */

/** The maximum distance between a tap and the event that it selects. */
const HIT_RADIUS_PX = 18;
/** How long the view keeps fitting itself after the first event, so that it includes the whole snapshot. */
const AUTO_FIT_MS = 1500;

export class MapView {
  /**
   * Called with each area that is drawn.
   * @type {(condition: string, tolerance: string) => void}
   */
  onArea = () => {};

  #view = new Viewport();
  #baseCanvas = getTypedElement("base-map", HTMLCanvasElement);
  #eventCanvas = getTypedElement("map", HTMLCanvasElement);
  #toolButtons = [...getElement("tools").querySelectorAll("button")];
  #colors = readPalette();
  /** @type {Record<"land" | "overlay", import("./shapes.js").Feature[]>} */
  #layers = { land: [], overlay: [] };
  /** @type {import("./api").Term[]} */
  #terms = [];
  /** @type {import("./tracks.js").Marker[]} */
  #markers = [];
  /** @type {Sketch | undefined} */
  #sketch;
  #threshold = 1;
  #autoFitDeadline = Infinity;
  #isBaseMapDirty = true;
  #animationFrameId = 0;
  #store;

  /** @param {import("./store.js").EventStore} store */
  constructor(store) {
    this.#store = store;
    store.addEventListener("change", () => this.#requestRepaint());
    store.addEventListener("select", () => this.#revealSelection());
    new ResizeObserver(() => this.#handleResize()).observe(this.#eventCanvas);
    watchTheme(() => {
      this.#colors = readPalette();
      this.#requestRepaint(true);
    });
    const view = this.#view, fit = () => this.#changeView(() => this.#fitToContent());
    addGestureListeners(this.#eventCanvas, {
      pan: (dx, dy) => this.#changeView(() => view.pan(dx, dy)),
      zoom: (factor, x, y) => this.#changeView(() => view.zoom(factor, x, y)),
      hover: (x, y) => this.#handleHover(x, y),
      tap: (x, y) => this.#handleTap(x, y),
      selectNext: (direction) => this.#selectNext(direction),
      cancel: () => (this.#sketch ? this.#selectTool("") : store.select(undefined)),
      fit,
    });
    getElement("zoom-in").addEventListener("click", () => this.#changeView(() => view.zoom(2)));
    getElement("zoom-out").addEventListener("click", () => this.#changeView(() => view.zoom(0.5)));
    getElement("fit").addEventListener("click", fit);
    for (const tool of this.#toolButtons) tool.addEventListener("click", () => this.#selectTool(this.#sketch?.tool === tool.value ? "" : tool.value));
  }

  /** Fetches the layers that are not loaded yet. */
  loadLayers() {
    for (const name of /** @type {const} */ (["land", "overlay"])) {
      if (this.#layers[name].length) continue;
      loadFeatures(`${name}.geojson`).then((features) => {
        this.#layers[name] = features;
        this.#requestRepaint(true);
      }, (error) => console.warn(`${name} will be fetched again with the next connection:`, error));
    }
  }

  /**
   * Shows the areas of `terms`, and colors scores relative to `threshold`.
   * @param {import("./api").Term[]} terms
   * @param {number} threshold
   */
  showFilter(terms, threshold) {
    this.#terms = terms;
    this.#threshold = threshold;
    setChildren(getElement("legend-low"), [threshold.toFixed(2)]);
    getElement("legend-areas").hidden = !terms.some((term) => term.toleranceArea.length);
    this.#requestRepaint(true);
  }

  /**
   * Runs `change`, which may modify the viewport, and ends automatic fitting.
   * @param {() => void} change
   */
  #changeView(change) {
    this.#autoFitDeadline = 0;
    change();
    this.#requestRepaint(true);
  }

  #handleResize() {
    const view = this.#view, { clientWidth: width, clientHeight: height } = this.#eventCanvas;
    if (!width || !height) return;
    // Keep the left edge fixed, so that opening the details panel does not shift the map.
    const widthChange = view.width > 1 ? width - view.width : 0;
    Object.assign(view, { width, height });
    view.pan(-widthChange / 2, 0);
    this.#revealSelection();
    this.#requestRepaint(true);
  }

  /** Fits the view to all events and filter areas, and returns whether there are any. */
  #fitToContent() {
    /** @type {LatLon[]} */
    const positions = [];
    for (const { event } of this.#store.entries.values()) if (event.at) positions.push(event.at);
    for (const ring of this.#terms.flatMap((term) => [...term.area, ...term.toleranceArea])) ring.lat.forEach((lat, i) => positions.push([lat, ring.lon[i]]));
    if (positions.length) this.#view.fitBounds(computeBounds(positions));
    return positions.length > 0;
  }

  /** Centers the view on the selected event if that is outside it. */
  #revealSelection() {
    const view = this.#view, at = this.#store.selected?.event.at;
    if (at && !view.contains(view.projectX(at[1]), view.projectY(at[0]))) this.#changeView(() => view.setCamera(at[0], at[1], view.scale));
  }

  /** @param {string} tool empty to stop drawing */
  #selectTool(tool) {
    this.#sketch = tool ? new Sketch(tool) : undefined;
    for (const button of this.#toolButtons) button.setAttribute("aria-pressed", String(button.value === tool));
    setChildren(getElement("hint"), [this.#sketch?.hint]);
    this.#eventCanvas.classList.toggle("drawing", Boolean(tool));
    this.#changeView(() => this.#eventCanvas.focus());
  }

  /** @param {number} x @param {number} y */
  #findNearestEntry(x, y) {
    let nearest, minDistance = HIT_RADIUS_PX;
    for (const marker of this.#markers) {
      const distancePx = Math.abs(marker.x - x) < minDistance ? Math.hypot(marker.x - x, marker.y - y) : Infinity;
      if (distancePx < minDistance) [nearest, minDistance] = [marker.entry, distancePx];
    }
    return nearest;
  }

  /** @param {number} x @param {number} y */
  #handleHover(x, y) {
    this.#eventCanvas.classList.toggle("pointing", Boolean(this.#findNearestEntry(x, y)));
    if (!this.#sketch) return;
    this.#sketch.cursor = this.#view.unproject(x, y);
    this.#requestRepaint();
  }

  /** @param {number} x @param {number} y */
  #handleTap(x, y) {
    if (!this.#sketch) return this.#store.select(this.#findNearestEntry(x, y));
    const area = this.#sketch.addPoint(this.#view.unproject(x, y), this.#view);
    this.#requestRepaint();
    if (!area) return;
    this.#selectTool("");
    this.onArea(area.condition, area.tolerance);
  }

  /**
   * Selects the next visible event.
   * @param {number} direction 1 for west to east, -1 for east to west
   */
  #selectNext(direction) {
    const markers = [...this.#markers].sort((a, b) => direction * (a.x - b.x || a.entry.sequence - b.entry.sequence));
    this.#store.select(markers[(markers.findIndex((marker) => marker.entry === this.#store.selected) + 1) % markers.length]?.entry);
  }

  #requestRepaint(includeBaseMap = false) {
    this.#isBaseMapDirty ||= includeBaseMap;
    if (this.#animationFrameId) return;
    this.#animationFrameId = requestAnimationFrame(() => {
      this.#animationFrameId = 0;
      if (this.#view.width > 1 && this.#eventCanvas.offsetParent) this.#paint();
    });
  }

  #paint() {
    const view = this.#view, { entries, selected, hasOverflowed } = this.#store, now = performance.now();
    if (now < this.#autoFitDeadline && this.#fitToContent()) {
      this.#autoFitDeadline = Math.min(this.#autoFitDeadline, now + AUTO_FIT_MS);
      this.#isBaseMapDirty = true;
    }
    if (this.#isBaseMapDirty) paintBaseMap(beginScene(this.#baseCanvas, view, this.#colors), this.#layers.land, this.#layers.overlay, this.#terms);
    this.#isBaseMapDirty = false;
    const scene = beginScene(this.#eventCanvas, view, this.#colors);
    this.#markers = projectVisibleEntries(view, entries.values());
    this.#sketch?.paint(scene);
    paintTracks(scene, this.#markers, selected, this.#threshold);
    setChildren(getElement("in-view"), [`${formatCount(this.#markers.length)} in view${hasOverflowed ? "; the event limit is exceeded, so narrow the filter" : ""}`]);
  }
}
