// The light and dark themes, and the style sheet's colors for use on a canvas.

import { createHTML, getElement } from "./dom.js";

/** The number of colors for scores from the threshold to 1. The last is reserved for a score of 1. */
export const SCORE_BUCKET_COUNT = 5;

/** @param {number} score @param {number} threshold */
export const getScoreBucket = (score, threshold) =>
  score >= 1 - 1e-9 ? SCORE_BUCKET_COUNT - 1 : Math.max(0, Math.floor(((score - threshold) / (1 - threshold || 1)) * (SCORE_BUCKET_COUNT - 1)));

/**
 * Returns an element that shows `score` with its color.
 * @param {number} score
 * @param {number} threshold
 */
export const createScoreBadge = (score, threshold) => createHTML("span", { class: `score score-${getScoreBucket(score, threshold)}` }, score.toFixed(2));

/** @typedef {ReturnType<typeof readPalette>} Palette */

export function readPalette() {
  const probe = document.body.appendChild(createHTML("span"));
  const readColor = (/** @type {string} */ name) => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  const colors = {
    sea: readColor("sea"), land: readColor("land"), coast: readColor("coast"), text: readColor("text"), muted: readColor("muted"),
    accent: readColor("accent"), overlay: readColor("overlay"), scoreBuckets: Array.from({ length: SCORE_BUCKET_COUNT }, (_, i) => readColor(`score-${i}`)),
    font: `11px ${getComputedStyle(probe).fontFamily}`,
  };
  probe.remove();
  return colors;
}

/**
 * Calls `onChange` when the theme changes. The theme follows the system's color scheme unless the theme button overrides it.
 * @param {() => void} onChange
 */
export function watchTheme(onChange) {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)"), root = document.documentElement;
  prefersDark.addEventListener("change", onChange);
  getElement("theme").addEventListener("click", () => {
    if (root.dataset.theme) delete root.dataset.theme;
    else root.dataset.theme = prefersDark.matches ? "light" : "dark";
    onChange();
  });
}
