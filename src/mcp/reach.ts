/** Finds the sandboxes and snapshots that an agent may touch, and keeps a sandbox alive while it does. */
import { isNotFound } from "../client/http.ts";
import { query, route } from "../client/paths.ts";
import { SandboxClient } from "../client/sandbox.ts";
import { GloveboxError } from "../errors.ts";
import { type Bounds, markOf } from "./bounds.ts";
import type { Call } from "./tool.ts";

/** These are in the sandbox's metadata, so that no MCP server has to remember them. Forks inherit them. */
const [MARK_KEY, LEASE_KEY] = ["mcp.bounds", "mcp.timeout"];
/** For a sandbox that was made elsewhere. A longer timeout of its own stays. */
const OTHERS_LEASE_SECONDS = 300;
const MAX_RENEWAL_MS = 60_000;

export interface Listed {
  sandboxID: string;
  name?: string;
  templateID: string;
  lane: string;
  state: "running" | "paused";
  endAt: string;
  cpuCount: number;
  memoryMB: number;
  metadata: Record<string, string>;
}

export interface Detail extends Listed {
  allowInternetAccess?: boolean;
  network: { allowOut?: string[]; denyOut?: string[]; policy?: string };
  lifecycle: { onTimeout: "kill" | "pause" };
}

export function metadataFor(bounds: Bounds | undefined, leaseSeconds: number): Record<string, string> {
  return { [LEASE_KEY]: String(leaseSeconds), ...(bounds && { [MARK_KEY]: markOf(bounds) }) };
}

export function isInReach({ metadata }: Partial<Listed>, bounds: Bounds | undefined): boolean {
  return !bounds || metadata?.[MARK_KEY] === markOf(bounds);
}

/** For how long after its last use it runs, in seconds. */
export function leaseOf({ metadata }: Listed): number {
  const given = metadata[LEASE_KEY] ?? "";
  return /^[1-9]\d{0,6}$/.test(given) ? Number(given) : OTHERS_LEASE_SECONDS;
}

/** If it has ended, the failure says why. */
export async function findSandbox(call: Call, idOrName: string): Promise<Detail> {
  const missing = (problem: string): GloveboxError =>
    new GloveboxError(
      "sandbox_not_found",
      `${problem.replace(/\.?$/, ".")} list_sandboxes shows those that you can use, and create_sandbox makes one.`,
    );
  let found: Detail;
  try {
    found = await call.api.call<Detail>("GET", route`/sandboxes/${idOrName}`);
  } catch (error) {
    if (!isNotFound(error)) throw error;
    const former = await lastHolderOf(call, idOrName);
    if (!former) throw missing(error.message);
    return findSandbox(call, former);
  }
  if (isInReach(found, call.bounds)) return found;
  throw missing(`The sandbox "${idOrName}" was not made under the limits that the user has set for you`);
}

/** A name goes with its sandbox, but the server still knows who had it last. */
async function lastHolderOf({ api }: Call, name: string): Promise<string | undefined> {
  const found = await api.call<Listed[]>("GET", `/lookup/sandboxes${query({ reference: name })}`);
  return found.find((each) => each.name === name.toLowerCase())?.sandboxID;
}

/** Resumes it if it is paused. Its timeout starts again, and does not run out during `work`. */
export async function withSandbox<T>(
  call: Call,
  idOrName: string,
  work: (sandbox: SandboxClient, detail: Detail) => Promise<T>,
): Promise<T> {
  const detail = await findSandbox(call, idOrName);
  const lease = leaseOf(detail);
  let endAt = Date.parse(detail.endAt);
  const connect = (): Promise<SandboxClient> => {
    // Each change of a timeout is an event and a webhook. After one with a margin, the next calls change nothing.
    const margin = endAt > Date.now() + 1000 * lease ? 0 : Math.floor(lease / 20);
    endAt = Math.max(endAt, Date.now() + 1000 * (lease + margin));
    return SandboxClient.connect(call.api, detail.sandboxID, lease + margin);
  };
  // If a renewal fails, so does the work, which reports it.
  const renewal = setInterval(() => void connect().catch(() => {}), Math.min(MAX_RENEWAL_MS, 250 * lease));
  try {
    const sandbox = await connect();
    call.signal.throwIfAborted();
    return await work(sandbox, detail);
  } catch (error) {
    // A stream that breaks does not say that the sandbox has ended, or why.
    await findSandbox(call, detail.sandboxID).catch((why: unknown) => {
      if (why instanceof GloveboxError) throw why;
    });
    throw error;
  } finally {
    clearInterval(renewal);
  }
}

/** Under bounds the mark is a snapshot's tag, so the agent can neither start from another's nor take its name. */
export function snapshotReference(name: string, bounds: Bounds | undefined): string {
  return bounds ? `${name.replace(/:.*/s, "")}:${markOf(bounds)}` : name;
}

/** What the agent calls a snapshot, if it is in reach. */
export function snapshotName(reference: string, bounds: Bounds | undefined): string | undefined {
  const [name, tag] = reference.slice(reference.lastIndexOf("/") + 1).split(":");
  if (tag === (bounds ? markOf(bounds) : "default")) return name;
  return bounds ? undefined : `${name}:${tag}`;
}

export function describe({ sandboxID, name, templateID, lane, cpuCount, memoryMB }: Listed): string {
  return `${sandboxID}${name ? ` "${name}"` : ""} (from ${templateID}, ${lane} lane, ${cpuCount} CPU, ${memoryMB} MiB)`;
}
