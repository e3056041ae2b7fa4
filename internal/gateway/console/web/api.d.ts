// The JSON that the broker sends: the API's messages in protobuf's JSON form, and the items of ../item.go.
// A 64-bit integer is a decimal string, and a duration is a string such as "1.5s".

export interface Query { pattern: string; filter: string; threshold: number }
export interface Ready { broker: string; unconfirmed: string[] }
export interface CallErrorData { code: string; message: string; column?: number }

export type Value = number | string | boolean | { integer: string } | { time: string };

export interface EventData {
  type: string;
  key?: string;
  /** Unix milliseconds. */
  time: number;
  /** Remaining seconds. */
  ttl?: number;
  priority?: string;
  score: number;
  origin: string;
  via?: string[];
  publisher?: string;
  /** The payload's size in bytes. */
  payload?: number;
  /** Latitude and longitude. */
  at?: [number, number];
  names?: string[];
  values?: (Value | null)[];
}

export interface Item {
  event?: EventData;
  gap?: { lost?: number; reason: string; broker?: string };
  notice?: { message: string; broker?: string };
  left?: { type: string; key: string };
  snapshotEnd?: { unreached?: string[] };
}

/** A response has `id`. A subscription's message has `feed`, which is the id of its Subscribe request. */
export interface Message { id?: number; body?: unknown; feed?: number; items?: Item[]; error?: CallErrorData }

export interface Ring { lat: number[]; lon: number[] }
export interface Curve { unit: string; x: number[]; membership: number[]; hasEvent: boolean; eventX: number }

export interface Term {
  group: number;
  text: string;
  soft: boolean;
  weight: number;
  reach: string;
  membership: number;
  cut: number;
  curve?: Curve;
  area: Ring[];
  reachArea: Ring[];
  toleranceArea: Ring[];
}

export interface Explanation { terms: Term[]; matched: boolean; score: number; reason: string }

export interface Attribute { name: string; kinds: string[]; description: string }
export interface TypeInfo { type: string; attributes: Attribute[] }

export interface Backlog { events: string; age?: string; dropped: Record<string, string> }
export interface Link { roundTrip?: string; bytesPerSecond: number; bytesSent: string; bytesReceived: string }
export interface Member { name: string; state: string; address: string; site: string; self: boolean; via: string; backlog?: Backlog; link?: Link }

export interface Stats { version: string; published: string; delivered: string; copiesSent: string; relayed: string; keys: string; diskError: string; backlog?: Backlog }

export interface Subscription {
  number: string;
  durable: string;
  pattern: string;
  filter: string;
  threshold: number;
  owner: string;
  connected: boolean;
  delivered: string;
  gaps: string;
  backlog?: Backlog;
}

/** The response type of each method. */
export interface Methods {
  Subscribe: Ready;
  Update: Ready;
  Unsubscribe: {};
  Explain: Explanation;
  Types: { types: TypeInfo[] };
  Members: { members: Member[] };
  Stats: Stats;
  Subscriptions: { subscriptions: Subscription[]; total: string };
}
