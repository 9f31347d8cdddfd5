/** Wires the parts together. Nothing else is global. */
import { randomBytes } from "node:crypto";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { createListener } from "./api/listener.ts";
import { readConnection, writeConnection } from "./connection.ts";
import { GloveboxError } from "./errors.ts";
import { type Home, invokingUid, prepareHome } from "./home.ts";
import { Capacity, memoryForSandboxesMiB } from "./host/capacity.ts";
import { checkLane, type LaneCheck } from "./host/lane-check.ts";
import { LocalHost } from "./host/local-host.ts";
import type { Image, Templates } from "./images/image.ts";
import { openTemplates } from "./images/templates.ts";
import { openContainerLane } from "./lanes/container/lane.ts";
import type { Lane } from "./lanes/lane.ts";
import { Ledger } from "./ledger/ledger.ts";
import { listen } from "./listen.ts";
import type { ServerOptions } from "./options.ts";
import { Records } from "./sandboxes/records.ts";
import { Sandboxes } from "./sandboxes/sandboxes.ts";
import { lockForServer } from "./store/lock.ts";
import { openSqlite } from "./store/sqlite.ts";
import { Teams } from "./teams/teams.ts";

export type { LaneCheck };

export interface RunningServer {
  url: string;
  /** Sandboxes keep running, and the next server finds them. */
  close(): Promise<void>;
  /** Settles after `close`, or after a request to stop. */
  closed: Promise<void>;
}

/** The build puts the C programs and the SQLite worker beside this file. */
const BUILT = import.meta.dirname;
const DEFAULT_TEAM = "default";

export async function startServer(home: Home, options: ServerOptions): Promise<RunningServer> {
  const undo: (() => unknown)[] = [];
  const unwind = async (): Promise<void> => {
    for (let step; (step = undo.pop());) await step();
  };
  let killSandboxes = false;
  let requestStop!: () => void;
  const stopRequested = new Promise<void>((resolve) => (requestStop = resolve));
  try {
    prepareHome(home);
    const log = pino({ base: undefined, timestamp: pino.stdTimeFunctions.isoTime }, process.stderr);
    undo.push(lockForServer(join(home.store, "server.lock"), home.root));
    const store = await openSqlite(join(home.store, "glovebox.db"), join(BUILT, "sqlite-worker.js"));
    undo.push(() => store.close());
    const ledger = new Ledger(store, log);
    undo.push(() => ledger.close());

    const templates = openTemplates(home);
    const memoryMiB = memoryForSandboxesMiB();
    const host = new LocalHost({
      pooledImage: await baseImage(templates),
      poolSize: options.pool,
      lanes: await openLanes(home.lanes, memoryMiB, options),
      capacity: new Capacity(home.lanes, memoryMiB, options.overcommit),
      disksFolder: home.lanes,
      log,
    });
    undo.push(() => host.close());
    const sandboxes = new Sandboxes({ host, templates, records: new Records(store, ledger), log });
    undo.push(() => sandboxes.close({ kill: killSandboxes }));
    await sandboxes.recover();

    const teams = new Teams(store, ledger);
    const last = readConnection(home, 0);
    const apiKey = await localKey(teams, last?.apiKey);
    const { http, url } = await listen(options, last && Number(new URL(last.url).port || 80));
    undo.push(() => http.close().closeAllConnections());
    const [domain, controlToken] = [`localhost:${url.port || 80}`, randomBytes(24).toString("hex")];
    const stop = (how: { killSandboxes: boolean }): void => {
      killSandboxes = how.killSandboxes;
      requestStop();
    };
    http.on("request", createListener({ sandboxes, teams, ledger, host, log, domain, controlToken, stop }));

    for (const uid of localUsers(home)) {
      writeConnection(home, uid, {
        version: 1,
        url: url.origin,
        domain,
        apiKey,
        controlToken,
        pid: process.pid,
      });
    }
    for (const lane of host.lanes())
      if (!lane.available) log.warn(`The ${lane.name} lane is unavailable. ${lane.reason} ${lane.fix}`);
    log.info({ url: url.origin, sandboxes: sandboxes.running().length }, "listening");

    const closed = stopRequested.then(unwind);
    return { url: url.origin, closed, close: () => (requestStop(), closed) };
  } catch (error) {
    await unwind();
    throw error;
  }
}

/** Tries each lane in a folder of its own, so a server that is running is not disturbed. */
export async function checkLanes(home: Home, options: ServerOptions): Promise<LaneCheck[]> {
  prepareHome(home);
  const image = await openTemplates(home).find("base");
  const folder = mkdtempSync(join(home.lanes, "check-"));
  try {
    const lanes = await openLanes(folder, memoryForSandboxesMiB(), options);
    return await Promise.all(lanes.map((lane) => checkLane(lane, image).finally(() => lane.close())));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** The default lane comes first. */
async function openLanes(
  lanesFolder: string,
  memoryMiB: number,
  { runtime }: ServerOptions,
): Promise<[Lane, ...Lane[]]> {
  return [await openContainerLane({ lanesFolder, programsFolder: BUILT, memoryMiB, runtime })];
}

async function baseImage(templates: Templates): Promise<Image> {
  const image = await templates.find("base");
  if (!image)
    throw new GloveboxError("misconfigured", 'The base template has not been built. Run "glovebox setup".');
  return image;
}

/** The key that local users get. It stays the same for as long as their files keep it. */
async function localKey(teams: Teams, lastKey: string | undefined): Promise<string> {
  if (lastKey && (await teams.authenticate(lastKey))) return lastKey;
  return teams.createKey((await teams.idOf(DEFAULT_TEAM)) ?? (await teams.create(DEFAULT_TEAM)));
}

/** Root, whoever started the server, and whoever was let in before. */
function localUsers(home: Home): Set<number> {
  const earlier = readdirSync(home.clients).filter((name) => /^\d+\.json$/.test(name));
  return new Set([...earlier.map((name) => Number.parseInt(name)), invokingUid(), 0]);
}
