// The responses of the HTTP API. The fields are documented in keylane::status, keylane::ops and keylane::dlq.

export interface Overview {
  phase: "starting" | "running" | "stopping" | "stopped";
  listeners: Listener[];
  findings: Finding[];
  bounds_seconds: number[];
}

export interface Finding {
  listener: number;
  severity: "note" | "warning" | "critical";
  title: string;
  detail: string;
}

export interface Listener {
  name: string;
  group: string;
  dead_letter: string;
  counts: Record<
    "handled" | "retried" | "dead_lettered" | "skipped" | "filtered" | "unmatched" | "deduplicated",
    number
  >;
  concurrency: number;
  members: number;
  connected_members: number;
  is_paused: boolean;
  buffer_bytes: number;
  rebalances: number;
  handler_time: { counts: number[] };
  record_age: { counts: number[] };
  partitions: Partition[];
}

export interface Partition {
  topic: string;
  partition: number;
  member: number;
  committed: number;
  lag: number;
  unfinished: number;
  running_lanes: number;
  waiting_lanes: number;
  parked_lanes: number;
  is_paused: boolean;
  stall: string | null;
  stuck: StuckRecord[];
}

export interface StuckRecord {
  offset: number;
  key: string | null;
  attempts: number;
  error: string | null;
  next_try_ms: number | null;
  is_running: boolean;
  is_held: boolean;
  waiting_behind: number;
}

export interface Cause {
  cause: string;
  topic: string | null;
  message: string | null;
  count: number;
  replayed: number;
  newest: number;
}

/** A listener's figures at one moment. Rates and times are null if there are no samples to derive them from. */
export interface Point {
  seconds: number;
  handled: number | null;
  failed: number | null;
  lag: number | null;
  unfinished: number | null;
  median: number | null;
  p99: number | null;
  age: number | null;
}
