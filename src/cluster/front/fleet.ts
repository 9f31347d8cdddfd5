/** The cluster's members, as a replica last read them. */
import { EventEmitter } from "node:events";
import { sql } from "kysely";
import { coalesced } from "../../coalesced.ts";
import type { CapacityReport } from "../../host/host.ts";
import type { LaneDescriptor } from "../../lanes/lane.ts";
import { inSlices } from "../../slices.ts";
import type { Peer } from "../peers/links.ts";
import type { Report, Traits } from "../report.ts";
import type { MemberState } from "../state/schema.ts";
import type { SharedStore } from "../state/store.ts";

export interface FleetMember extends Peer {
  role: "host" | "replica";
  region: string;
  teamId: string | undefined;
  state: MemberState;
  isSettled: boolean;
  seenAt: number;
  /** By the database's clock, when it was read. */
  silentMs: number;
  /** Absent for a replica, and for a host that has not finished its first start. */
  traits: Traits | undefined;
  report: Report | undefined;
  /** What this replica has sent it since that report. */
  pendingMiB: number;
  /** By `performance.now`. This replica found it slow, or out of reach. */
  suspectUntil: number;
}

/** One that takes requests. */
export function isUp(member: FleetMember | undefined): member is FleetMember {
  return member?.state === "ready" || member?.state === "draining";
}

/** `gone` says that a member's process has been lost or replaced. */
export class Fleet extends EventEmitter<{ gone: [id: string] }> {
  stewardId: string | undefined;
  readonly refresh = coalesced(() => this.#refresh());
  readonly #store: SharedStore;
  readonly #members = new Map<string, FleetMember>();
  #hosts: FleetMember[] = [];
  #lanes: LaneDescriptor[] | undefined;

  constructor(store: SharedStore) {
    super();
    this.#store = store;
  }

  find(id: string | null | undefined): FleetMember | undefined {
    return this.#members.get(id ?? "");
  }

  /** In the order of their names. */
  hosts(): FleetMember[] {
    return this.#hosts;
  }

  replicas(): FleetMember[] {
    return [...this.#members.values()].filter(({ role }) => role === "replica");
  }

  /** A lane is available if any host that is up has it, and has the limits of the largest. */
  lanes(): LaneDescriptor[] {
    if (this.#lanes) return this.#lanes;
    const merged = new Map<string, LaneDescriptor>();
    const hosts = this.#hosts.toSorted(
      (a, b) => Number(isUp(b)) - Number(isUp(a)) || Number(!!a.teamId) - Number(!!b.teamId),
    );
    for (const host of hosts) {
      for (const lane of host.traits?.lanes ?? []) {
        const known = merged.get(lane.name);
        if (!known) merged.set(lane.name, lane);
        else if (isUp(host) && lane.available)
          merged.set(lane.name, known.available ? union(known, lane) : lane);
      }
    }
    return (this.#lanes = [...merged.values()]);
  }

  /** Of the hosts that are ready, together. */
  capacity(): CapacityReport {
    const reports = this.#hosts.flatMap(({ state, report }) => (state === "ready" && report) || []);
    const sum = (of: (report: Report) => number): number =>
      reports.reduce((total, each) => total + of(each), 0);
    const memoryMiB = sum((each) => each.memoryMiB);
    return {
      cpuCount: sum((each) => each.cpuCount),
      memoryMiB,
      overcommit: sum((each) => each.memoryMiB * each.overcommit) / memoryMiB || 1,
      committedMemoryMiB: sum((each) => each.committedMemoryMiB),
      maxSandboxes: sum((each) => each.maxSandboxes),
    };
  }

  async #refresh(): Promise<void> {
    const { tables } = this.#store;
    const columns = [
      "id",
      "role",
      "name",
      "region",
      "team_id",
      "address",
      "via",
      "incarnation",
      "state",
    ] as const;
    const rows = await this.#store.scan(
      tables
        .selectFrom("members")
        .select([...columns, "is_settled", "seen_at", "report"])
        .select(sql<number>`glovebox_now() - seen_at`.as("silent_ms"))
        .select(sql<boolean>`id = (select steward_id from cluster)`.as("is_steward")),
    );
    const changed = rows.filter(({ id, incarnation, state }) => {
      const known = this.find(id);
      return known?.incarnation !== incarnation || known.state !== state;
    });
    const traits = await this.#traitsOf(changed.map(({ id }) => id));

    let stewardId: string | undefined;
    const left = new Set(rows.map(({ id }) => id));
    const vanished = [...this.#members.keys()].filter((id) => !left.has(id));
    for (const id of vanished) {
      this.#members.delete(id);
      this.emit("gone", id);
    }
    await inSlices(rows, ({ team_id, is_settled, seen_at, silent_ms, report, is_steward, ...row }) => {
      if (is_steward) stewardId = row.id;
      const known = this.find(row.id);
      if (
        known &&
        (known.incarnation !== row.incarnation || (row.state === "lost" && known.state !== "lost"))
      )
        this.emit("gone", row.id);
      const isNews = known?.seenAt !== seen_at || traits.has(row.id);
      const member: FleetMember = Object.assign(known ?? { suspectUntil: 0 }, row, {
        teamId: team_id ?? undefined,
        isSettled: is_settled,
        seenAt: seen_at,
        silentMs: silent_ms,
        traits: traits.get(row.id) ?? known?.traits,
        report: isNews && report ? (JSON.parse(report) as Report) : known?.report,
        pendingMiB: isNews ? 0 : known.pendingMiB,
      });
      this.#members.set(row.id, member);
    });
    this.stewardId = stewardId;
    if (changed.length + vanished.length === 0) return;
    this.#lanes = undefined;
    this.#hosts = [...this.#members.values()]
      .filter(({ role }) => role === "host")
      .toSorted((a, b) => a.name.localeCompare(b.name));
  }

  async #traitsOf(ids: string[]): Promise<Map<string, Traits>> {
    if (ids.length === 0) return new Map();
    const query = this.#store.tables.selectFrom("members").select(["id", "traits"]);
    const rows = await this.#store.scan(query.where(sql<boolean>`id = any(${ids}) and traits is not null`));
    return new Map(await inSlices(rows, ({ id, traits }) => [id, JSON.parse(traits!) as Traits] as const));
  }
}

/** All else is the first's, so that a team's own host, which comes last, decides nothing for the others. */
function union(first: LaneDescriptor, next: LaneDescriptor): LaneDescriptor {
  const { max } = (next.limits.max.memoryMiB > first.limits.max.memoryMiB ? next : first).limits;
  const both = { ...first, limits: { ...first.limits, max } };
  return first.gpuModels ? { ...both, gpuModels: { ...first.gpuModels, ...next.gpuModels } } : both;
}
