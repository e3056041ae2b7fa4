// Draws the brokers by site, with the local broker's links and the route of the selected event.

import { createSVG } from "./dom.js";
import { formatBitRate, formatDuration, formatQuantity, truncateText } from "./format.js";

/** @typedef {import("./cluster.js").Peer} Peer */
/** @typedef {{x: number, y: number}} Point */

const WIDTH = 900, NODE_WIDTH = 200, NODE_HEIGHT = 46, PADDING = 10, HEADING_HEIGHT = 26, SITE_GAP = 16;

/** @param {Peer[]} site */
const computeSiteHeight = (site) => HEADING_HEIGHT + site.length * (NODE_HEIGHT + PADDING);

/** @param {Peer[][]} column */
const computeColumnHeight = (column) => column.reduce((sum, site) => sum + computeSiteHeight(site) + SITE_GAP, -SITE_GAP);

/**
 * Assigns the local site to the middle column, and each other site to the shorter of the outer columns.
 * @param {Peer[]} peers
 */
function assignColumns(peers) {
  /** @type {Map<string, Peer[]>} */
  const sites = new Map();
  for (const peer of peers) {
    const id = peer.site ? `site ${peer.site}` : `broker ${peer.name}`;
    sites.set(id, [...(sites.get(id) ?? []), peer]);
  }
  /** @type {Peer[][][]} */
  const columns = [[], [], []];
  for (const site of sites.values()) {
    columns[site.some((peer) => peer.self) ? 1 : computeColumnHeight(columns[0]) <= computeColumnHeight(columns[2]) ? 0 : 2].push(site);
  }
  return columns;
}

/**
 * Returns the SVG path between two broker nodes, given their centers.
 * @param {Point} from
 * @param {Point} to
 * @param {number} offsetY the vertical offset of both ends
 */
function computeEdgePath(from, to, offsetY) {
  const halfWidth = NODE_WIDTH / 2, y1 = from.y + offsetY, y2 = to.y + offsetY;
  if (from.x === to.x) {
    const side = (from.x > WIDTH / 2 ? -1 : 1) * (offsetY ? 1 : -1), x = from.x + side * halfWidth;
    return `M${x},${y1}C${x + side * 44},${y1} ${x + side * 44},${y2} ${x},${y2}`;
  }
  const side = Math.sign(to.x - from.x), x1 = from.x + side * halfWidth, x2 = to.x - side * halfWidth, middle = (x1 + x2) / 2;
  return `M${x1},${y1}C${middle},${y1} ${middle},${y2} ${x2},${y2}`;
}

/** @param {Peer} peer */
function formatCaption({ self, isUnreachable, via, backlog, link, traffic }) {
  if (self) return "this broker";
  if (isUnreachable) return backlog ? `cut off · ${formatQuantity(backlog.events, "event")} held` : "cut off";
  if (via) return `through ${via}`;
  if (!link) return "alive";
  return [link.roundTrip && formatDuration(parseFloat(link.roundTrip)), traffic && formatBitRate(traffic.sent + traffic.received)].filter(Boolean).join(" · ");
}

/** @param {Peer[]} peers @param {string[]} route */
export function renderDiagram(peers, route) {
  const columns = assignColumns(peers), height = Math.max(...columns.map(computeColumnHeight)) + 2;
  /** @type {Map<string, Point>} */
  const centers = new Map();
  /** @type {Element[]} */
  const siteBoxes = [];
  /** @type {Element[]} */
  const brokerNodes = [];
  columns.forEach((column, columnIndex) => {
    const left = 1 + (columnIndex * (WIDTH - NODE_WIDTH - 2 * PADDING - 2)) / 2;
    let top = (height - computeColumnHeight(column)) / 2;
    for (const site of column) {
      siteBoxes.push(createSVG("g", { class: "site" },
        createSVG("rect", { x: left, y: top, width: NODE_WIDTH + 2 * PADDING, height: computeSiteHeight(site), rx: 10 }),
        createSVG("text", { x: left + PADDING, y: top + 17 }, truncateText(site[0].site || "no site", 28))));
      site.forEach((peer, i) => {
        const x = left + PADDING, y = top + HEADING_HEIGHT + i * (NODE_HEIGHT + PADDING);
        centers.set(peer.name, { x: x + NODE_WIDTH / 2, y: y + NODE_HEIGHT / 2 });
        brokerNodes.push(createSVG("g", { class: `broker ${peer.status}` },
          createSVG("rect", { x, y, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 7 }),
          createSVG("circle", { cx: x + 15, cy: y + 15, r: 4 }),
          createSVG("text", { class: "name", x: x + 27, y: y + 19 }, truncateText(peer.name, 22)),
          createSVG("text", { x: x + 27, y: y + 36 }, truncateText(formatCaption(peer), 30))));
      });
      top += computeSiteHeight(site) + SITE_GAP;
    }
  });
  /** @param {string} from @param {string} to @param {import("./dom.js").Attributes} attributes */
  const renderEdge = (from, to, attributes, offsetY = 0) => {
    const a = centers.get(from), b = centers.get(to);
    return a && b && createSVG("path", { ...attributes, d: computeEdgePath(a, b, offsetY) });
  };
  const localBroker = peers.find((peer) => peer.self)?.name ?? "";
  return createSVG("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": "The brokers by site. The table of links has the same facts." },
    createSVG("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 4.5, markerHeight: 4.5, orient: "auto" },
      createSVG("path", { d: "M0,0L8,4L0,8z" })),
    ...siteBoxes,
    ...peers.map((peer) => !peer.self && renderEdge((!peer.isUnreachable && peer.via) || localBroker, peer.name, { class: `link ${peer.status}` })),
    ...route.slice(1).map((name, i) => renderEdge(route[i], name, { class: "hop", "marker-end": "url(#arrow)" }, 12)),
    ...brokerNodes);
}
