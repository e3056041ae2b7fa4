// The entry point. It connects the components, and stores the current view and query in the URL so that a link restores them.
// The page has two views: "picture" (filter editor, map, event table and details) and "cluster".

import { Cluster } from "./cluster.js";
import { Details } from "./details.js";
import { debounce, getElement, setChildren } from "./dom.js";
import { Editor } from "./editor.js";
import { formatCount, formatTime } from "./format.js";
import { MapView } from "./map.js";
import { Socket } from "./socket.js";
import { EventStore } from "./store.js";
import { SubscriptionManager } from "./subscription.js";
import { Table } from "./table.js";

const socket = new Socket(), store = new EventStore();
const subscription = new SubscriptionManager(socket, store), editor = new Editor(socket), map = new MapView(store);
const details = new Details(socket, store), table = new Table(store), cluster = new Cluster(socket, store);

/** @param {string} view "picture" or "cluster" */
function showView(view) {
  for (const name of ["picture", "cluster"]) {
    getElement(name).hidden = name !== view;
    getElement(`show-${name}`).setAttribute("aria-pressed", String(name === view));
  }
  cluster.poll();
  writeURL();
}

function readURL() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  editor.query = { pattern: parameters.get("pattern") ?? ">", filter: parameters.get("filter") ?? "", threshold: Number(parameters.get("threshold")) || 0.8 };
  showView(parameters.get("view") === "cluster" ? "cluster" : "picture");
}

// Debounced because browsers rate-limit history.replaceState.
const writeURL = debounce(300, () => {
  const { pattern, filter, threshold } = editor.query;
  history.replaceState(null, "", `#${new URLSearchParams({ view: getElement("cluster").hidden ? "picture" : "cluster", pattern, filter, threshold: String(threshold) })}`);
});

// The state of the events-per-second display, which is sampled once a second.
let lastReceivedCount = 0, lastSampleTime = performance.now(), eventRate = 0;
/** Unix milliseconds, or 0 while connected. */
let disconnectedAt = 0;

function showStatus() {
  const state = !socket.isOnline ? "offline" : subscription.isPaused ? "paused" : "live";
  document.body.dataset.state = state;
  setChildren(getElement("status"), [{ offline: "Disconnected", paused: "Paused", live: `Live · ${formatCount(eventRate)} events/s` }[state]]);
  setChildren(getElement("pause"), [subscription.isPaused ? "Resume" : "Pause"]);
  setChildren(getElement("offline"), [!socket.isOnline &&
    `No connection to the broker since ${formatTime(disconnectedAt)} UTC. The data shown is out of date. Reconnecting; if this persists, reload the page to see the error.`]);
}

socket.onStateChange = () => {
  disconnectedAt = socket.isOnline ? 0 : disconnectedAt || Date.now();
  showStatus();
  if (!socket.isOnline) return subscription.handleDisconnect();
  editor.validateQuery();
  cluster.poll();
  map.loadLayers();
};

/** @param {import("./api").Query} query @param {import("./api").Term[]} terms */
function applyQuery(query, terms) {
  subscription.setQuery(query);
  map.showFilter(terms, query.threshold);
  details.showFilter(query, terms);
  table.threshold = query.threshold;
  writeURL();
}

/** @param {import("./api").Member[]} members */
function applyMembers(members) {
  const self = members.find((member) => member.self);
  if (!self) return;
  details.localBroker = self.name;
  editor.setServer(self.address);
  document.title = `${self.name} · Fieldcast`;
  setChildren(getElement("broker"), [self.name]);
  if (members.every((member) => member.state === "alive")) subscription.clearUnreachableWarning();
}

editor.onValidQuery = applyQuery;
cluster.onMembers = applyMembers;
map.onArea = editor.addArea.bind(editor);

setInterval(() => {
  const now = performance.now();
  eventRate = ((store.receivedCount - lastReceivedCount) * 1000) / (now - lastSampleTime);
  lastReceivedCount = store.receivedCount;
  lastSampleTime = now;
  if (socket.isOnline) showStatus();
}, 1000);

getElement("show-picture").addEventListener("click", () => showView("picture"));
for (const id of ["show-cluster", "alarm", "show-route"]) {
  getElement(id).addEventListener("click", () => {
    showView("cluster");
    getElement("show-cluster").focus();
  });
}
getElement("pause").addEventListener("click", () => {
  subscription.setPaused(!subscription.isPaused);
  showStatus();
});
addEventListener("hashchange", readURL);
readURL();
socket.open();
