// The WebSocket to the broker. It carries calls and the subscription's frames, and reconnects after a failure.

/** @typedef {import("./api").Methods} Methods */
/** @typedef {import("./api").Message} Message */

/** The maximum time without a message while a call is pending. The page polls every second, so this detects any dead connection. */
const RESPONSE_TIMEOUT_MS = 10_000;

/** A call that failed. */
export class CallError extends Error {
  /** @param {import("./api").CallErrorData} failure */
  constructor({ code, message, column }) {
    super(message);
    this.code = code;
    this.column = column ?? 0;
  }
}

const OFFLINE_ERROR = new CallError({ code: "Offline", message: "not connected to the broker" });

/**
 * A handler for `Promise.catch` that returns a CallError as a value, and rethrows any other error.
 * @param {unknown} error
 */
export function catchCallError(error) {
  if (error instanceof CallError) return error;
  throw error;
}

export class Socket {
  isOnline = false;
  /** Called when `isOnline` may have changed. */
  onStateChange = () => {};
  /**
   * Called with each message of the newest subscription, and the length of its JSON.
   * @type {(message: Message, sizeBytes: number) => void}
   */
  onSubscriptionMessage = () => {};

  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {Map<number, {method: string, resolve: (body: any) => void, reject: (error: CallError) => void}>} */
  #pendingCalls = new Map();
  #lastCallId = 0;
  /** The id of the last successful Subscribe or Unsubscribe call. Frames with another id are outdated. */
  #subscriptionId = 0;
  #failureCount = 0;
  #watchdog = 0;

  open() {
    const socket = new WebSocket(new URL("api", location.href).href.replace(/^http/, "ws"));
    this.#socket = socket;
    this.#startWatchdog();
    socket.onclose = () => this.#reconnect();
    socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data), data.length);
    socket.onopen = () => {
      this.isOnline = true;
      this.onStateChange();
    };
  }

  /** @template {keyof Methods} M @param {M} method @param {object} body @returns {Promise<Methods[M]>} */
  call(method, body = {}) {
    if (!this.isOnline) return Promise.reject(OFFLINE_ERROR);
    const id = ++this.#lastCallId;
    this.#startWatchdog();
    this.#socket?.send(JSON.stringify({ id, method, body }));
    return new Promise((resolve, reject) => this.#pendingCalls.set(id, { method, resolve, reject }));
  }

  /** @param {Message} message @param {number} sizeBytes */
  #handleMessage(message, sizeBytes) {
    this.#failureCount = 0;
    this.#stopWatchdog();
    if (message.items) this.#socket?.send('{"method":"Read"}'); // acknowledges the frame
    if (message.feed === this.#subscriptionId) this.onSubscriptionMessage(message, sizeBytes);
    const id = message.id ?? 0, call = this.#pendingCalls.get(id);
    this.#pendingCalls.delete(id);
    if (message.error) return call?.reject(new CallError(message.error));
    if (call?.method === "Subscribe" || call?.method === "Unsubscribe") this.#subscriptionId = id;
    call?.resolve(message.body);
  }

  /** Starts the response timeout unless it is running. A network failure does not necessarily close the WebSocket. */
  #startWatchdog() {
    this.#watchdog ||= setTimeout(() => this.#reconnect(), RESPONSE_TIMEOUT_MS);
  }

  #stopWatchdog() {
    clearTimeout(this.#watchdog);
    this.#watchdog = 0;
  }

  /** Closes the WebSocket, fails the pending calls, and schedules a new connection with exponential backoff. */
  #reconnect() {
    this.#stopWatchdog();
    if (this.#socket) {
      this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
      this.#socket.close();
    }
    this.isOnline = false;
    for (const call of this.#pendingCalls.values()) call.reject(OFFLINE_ERROR);
    this.#pendingCalls.clear();
    this.onStateChange();
    setTimeout(() => this.open(), Math.min(250 * 2 ** this.#failureCount++, 4000));
  }
}
