/** The usage of one sandbox, or of one team's storage, that is not in the sums yet. */
import type { Compilable } from "kysely";
import type { Store } from "../store/store.ts";
import { addTo, type Amounts, DAY_MS, dayOf, GIB, monthOf, noAmounts } from "./amounts.ts";
import { isRunning, type Shape } from "./shape.ts";

const MAX_LABELS = 32;
const MAX_LABEL_LENGTH = 256;

export interface Subject {
  id: string;
  teamId: string;
  template: string;
  metadata: Record<string, string>;
}

/** A team's snapshots, templates and volumes are `kept`. */
export type Metered = Shape | { state: "kept"; bytes: number };

/** It is stored, so a field may be added and none may change. */
export interface Reading {
  teamId: string;
  template: string;
  labels: [key: string, value: string][];
  /** All until then is in `pending` or in the sums. */
  at: number;
  /** The host's counter at that time, if the sandbox had one. */
  cpuMs?: number | undefined;
  gpuMs?: number | undefined;
  /** As last measured. */
  memoryBytes: number;
  diskBytes: number;
  /** By `DAY STATE`. */
  pending: Record<string, Amounts>;
}

export type Observer = (teamId: string, day: string, amounts: Partial<Amounts>) => void;

export function firstReading({ teamId, template, metadata }: Subject, at: number): Reading {
  const labels = Object.entries(metadata)
    .filter(([key]) => key !== "" && key.length <= MAX_LABEL_LENGTH)
    .slice(0, MAX_LABELS)
    .map(([key, value]): [string, string] => [
      key.toWellFormed(),
      value.slice(0, MAX_LABEL_LENGTH).toWellFormed(),
    ]);
  return { teamId, template, labels, at, memoryBytes: 0, diskBytes: 0, pending: {} };
}

export class Tally {
  readonly id: string;
  readonly reading: Reading;
  shape: Metered;
  readonly #observe: Observer;

  constructor(id: string, reading: Reading, shape: Metered, observe: Observer) {
    this.id = id;
    this.reading = reading;
    this.shape = shape;
    this.#observe = observe;
  }

  get runs(): boolean {
    return this.shape.state !== "kept" && isRunning(this.shape);
  }

  /** `gpuMs` is the host's counter of the time for which its cards were busy. */
  countGpuUse(at: number, gpuMs: number): void {
    this.add(at, { gpu_used: Math.max(0, gpuMs - (this.reading.gpuMs ?? 0)) / 1000 });
    this.reading.gpuMs = gpuMs;
  }

  /** Counts the time since the last reading in its present shape. `cpuMs` is the host's counter now, if it has one. */
  advance(until: number, cpuMs: number | undefined): void {
    const { reading } = this;
    // A counter starts afresh with each boot.
    const usedS = this.runs && cpuMs !== undefined ? Math.max(0, cpuMs - (reading.cpuMs ?? cpuMs)) / 1000 : 0;
    reading.cpuMs = cpuMs ?? (this.runs ? reading.cpuMs : undefined);
    if (until <= reading.at) return this.add(reading.at, { vcpu_used: usedS });
    const rates = this.#ratesAt(usedS / ((until - reading.at) / 1000));
    while (reading.at < until) {
      const end = Math.min(until, (Math.floor(reading.at / DAY_MS) + 1) * DAY_MS);
      this.add(reading.at, addTo(noAmounts(), rates, (end - reading.at) / 1000));
      reading.at = end;
    }
  }

  add(at: number, amounts: Partial<Amounts>): void {
    const day = dayOf(at);
    addTo((this.reading.pending[`${day} ${this.shape.state}`] ??= noAmounts()), amounts);
    this.#observe(this.reading.teamId, day, amounts);
  }

  saving(store: Store): Compilable {
    return store.put("meters", { id: this.id, reading: JSON.stringify(this.reading) });
  }

  /** Takes what is pending. The statements must commit together with `saving`, or else `undo` be called. */
  settling(store: Store): { statements: Compilable[]; undo: () => void } {
    const { reading } = this;
    const taken = reading.pending;
    const statements = additionsOf(store, reading);
    reading.pending = {};
    const undo = (): void => {
      for (const [key, amounts] of Object.entries(taken))
        addTo((reading.pending[key] ??= noAmounts()), amounts);
    };
    return { statements, undo };
  }

  /** For each second. With no request a sandbox is charged for its limit, and with one for what it uses beyond it too. */
  #ratesAt(usedCpus: number): Partial<Amounts> {
    const { shape, reading } = this;
    const storage_used = reading.diskBytes / GIB;
    if (shape.state === "kept") return { storage_reserved: shape.bytes / GIB, storage_used };
    const { resources, reservation } = shape;
    const billed = (reserved: number, used: number, limit: number): number =>
      Math.min(limit, Math.max(reserved, used));
    const cpus = reservation?.cpuCount ?? resources.cpuCount;
    const [memory, usedMemory] = [
      (reservation?.memoryMiB ?? resources.memoryMiB) / 1024,
      reading.memoryBytes / GIB,
    ];
    return {
      seconds: 1,
      storage_reserved: resources.diskMiB / 1024,
      storage_used,
      ...(shape.state !== "stored" && {
        memory_reserved: memory,
        memory_used: usedMemory,
        memory_billed: billed(memory, usedMemory, resources.memoryMiB / 1024),
      }),
      ...(this.runs && {
        gpu_reserved: shape.gpuCount ?? 0,
        vcpu_reserved: cpus,
        vcpu_used: usedCpus,
        vcpu_billed: billed(cpus, usedCpus, resources.cpuCount),
      }),
    };
  }
}

/** What moves a reading's pending usage into the sums. */
export function additionsOf(store: Store, { teamId, template, labels, pending }: Reading): Compilable[] {
  return Object.entries(pending).flatMap(([key, amounts]) => {
    const [day, state] = key.split(" ") as [string, string];
    const place = { month: monthOf(day), team_id: teamId, template, day, state };
    return [["", ""], ...labels].map(([label, value]) =>
      store.add("usage", { label, value, ...place }, amounts),
    );
  });
}
