// Translates mouse, touch and keyboard input on the map into actions.

/**
 * @typedef {object} Actions
 * @property {(dx: number, dy: number) => void} pan
 * @property {(factor: number, x?: number, y?: number) => void} zoom
 * @property {(x: number, y: number) => void} hover
 * @property {(x: number, y: number) => void} tap
 * @property {(direction: number) => void} selectNext selects the next (1) or previous (-1) event
 * @property {() => void} fit
 * @property {() => void} cancel
 */

/** The maximum distance that a pointer may move during a tap. */
const TAP_TOLERANCE_PX = 5;

/** @param {HTMLElement} element @param {Actions} actions */
export function addGestureListeners(element, actions) {
  /** @type {Map<number, {x: number, y: number}>} */
  const pointers = new Map();
  let dragDistance = 0;
  element.addEventListener("pointerdown", (e) => {
    if (e.button !== 0) return;
    element.setPointerCapture(e.pointerId);
    dragDistance = pointers.size ? Infinity : 0;
    pointers.set(e.pointerId, { x: e.offsetX, y: e.offsetY });
  });
  element.addEventListener("pointermove", (e) => {
    const from = pointers.get(e.pointerId), x = e.offsetX, y = e.offsetY;
    if (!from) return actions.hover(x, y);
    const other = [...pointers.values()].find((pointer) => pointer !== from);
    pointers.set(e.pointerId, { x, y });
    dragDistance += Math.hypot(x - from.x, y - from.y);
    actions.pan((x - from.x) / pointers.size, (y - from.y) / pointers.size);
    if (!other) return;
    // Two pointers are a pinch gesture.
    const getDistanceToOther = (/** @type {number} */ px, /** @type {number} */ py) => Math.max(1, Math.hypot(px - other.x, py - other.y));
    actions.zoom(getDistanceToOther(x, y) / getDistanceToOther(from.x, from.y), (x + other.x) / 2, (y + other.y) / 2);
  });
  element.addEventListener("pointerup", (e) => {
    if (pointers.delete(e.pointerId) && dragDistance <= TAP_TOLERANCE_PX) actions.tap(e.offsetX, e.offsetY);
  });
  element.addEventListener("pointercancel", (e) => pointers.delete(e.pointerId));
  element.addEventListener("wheel", (e) => {
    e.preventDefault();
    actions.zoom(2 ** (-e.deltaY / (e.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 250 : 8)), e.offsetX, e.offsetY);
  }, { passive: false });

  element.addEventListener("keydown", (e) => {
    const panStep = e.shiftKey ? 10 : 60, x = element.clientWidth / 2, y = element.clientHeight / 2;
    /** @type {Record<string, () => void>} */
    const keyHandlers = {
      ArrowLeft: () => actions.pan(panStep, 0), ArrowRight: () => actions.pan(-panStep, 0),
      ArrowUp: () => actions.pan(0, panStep), ArrowDown: () => actions.pan(0, -panStep),
      "+": () => actions.zoom(1.5), "=": () => actions.zoom(1.5), "-": () => actions.zoom(1 / 1.5),
      n: () => actions.selectNext(1), p: () => actions.selectNext(-1), f: actions.fit,
      Enter: () => actions.tap(x, y), Escape: actions.cancel,
    };
    if (e.ctrlKey || e.metaKey || e.altKey || !keyHandlers[e.key]) return;
    e.preventDefault();
    keyHandlers[e.key]();
    actions.hover(x, y);
  });
}
