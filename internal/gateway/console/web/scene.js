// Prepares a canvas for one repaint, and prevents its labels from overlapping.

import { truncateText } from "./format.js";

/**
 * @typedef {object} Scene
 * @property {CanvasRenderingContext2D} context
 * @property {import("./viewport.js").Viewport} view
 * @property {import("./theme.js").Palette} colors
 * @property {(x: number, y: number) => void} reservePoint prevents labels from covering a point
 * @property {(text: string, x: number, y: number, color: string, offset?: number) => void} drawLabel draws text beside a point, unless it would overlap
 */

/** The limit on labels and reserved points combined. */
const MAX_OCCUPIED_BOXES = 200;

/** @param {HTMLCanvasElement} canvas @param {Scene["view"]} view @param {Scene["colors"]} colors @returns {Scene} */
export function beginScene(canvas, view, colors) {
  const width = Math.round(view.width * devicePixelRatio), height = Math.round(view.height * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, view.width, view.height);
  context.font = colors.font;
  context.lineJoin = "round";
  /** @type {{left: number, right: number, y: number}[]} */
  const occupiedBoxes = [];
  return {
    context, view, colors,
    reservePoint: (x, y) => void occupiedBoxes.push({ left: x - 5, right: x + 5, y }),
    drawLabel(fullText, x, y, color, offset = 11) {
      if (occupiedBoxes.length >= MAX_OCCUPIED_BOXES || !view.contains(x, y)) return;
      const text = truncateText(fullText, 24), textWidth = context.measureText(text).width;
      const isFree = (/** @type {number} */ from) =>
        occupiedBoxes.every((other) => Math.abs(other.y - y) >= 13 || other.left > from + textWidth + 4 || other.right < from - 4);
      const left = [x + offset, x - offset - textWidth].find(isFree);
      if (left === undefined) return;
      occupiedBoxes.push({ left, right: left + textWidth, y });
      context.strokeStyle = colors.sea;
      context.lineWidth = 2.5;
      context.globalAlpha = 0.7;
      context.strokeText(text, left, y + 4);
      context.globalAlpha = 1;
      context.fillStyle = color;
      context.fillText(text, left, y + 4);
    },
  };
}
