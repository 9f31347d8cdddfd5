/** Opens a server's ports, and gives the API its parts. */
import type { RequestListener } from "node:http";
import { join } from "node:path";
import type { GrantShelf } from "./api/console/grants.ts";
import { Sessions } from "./api/console/sessions.ts";
import type { Front } from "./api/front.ts";
import { createListener } from "./api/listener.ts";
import { siteOf } from "./api/previews/site.ts";
import type { Services } from "./api/services.ts";
import { Sweep } from "./api/sweep.ts";
import { Metrics } from "./api/telemetry/metrics.ts";
import { Requests } from "./api/telemetry/requests.ts";
import { type Assembly, BUILT } from "./assembly.ts";
import { type Connection, readConnection } from "./connection.ts";
import { returnFreedMemory } from "./freed-memory.ts";
import { MIB } from "./lanes/lane.ts";
import { listen } from "./listen.ts";
import type { ServerOptions } from "./options.ts";
import type { Teardown } from "./teardown.ts";

export interface RunningServer {
  url: string;
  /** Sandboxes keep running, and the next server finds them. */
  close(): Promise<void>;
  /** Settles after `close`, or after a request to stop. */
  closed: Promise<void>;
}

interface Manner {
  controlToken: string;
  metricsToken: string;
  grants?: GrantShelf;
  openFront?(services: Services): Front;
  /** Stands between the ports and the API. */
  guard?(api: RequestListener): RequestListener;
}

export interface Serving {
  services: Services;
  api: RequestListener;
  connection: Omit<Connection, "apiKey">;
  /** Until this is called, the ports drop what comes. */
  begin: () => void;
}

export async function openPorts(
  parts: Assembly,
  options: ServerOptions,
  teardown: Teardown,
  manner: Manner,
): Promise<Serving> {
  const { home, keys, ledger, admission, ownPorts, log } = parts;
  const { controlToken, metricsToken } = manner;
  const metrics = new Metrics({ ...parts, disksFolder: home.lanes });
  const { otlpEndpoint, logRequests = false, createWait = 0 } = options;
  const traces = otlpEndpoint
    ? new (await import("./api/telemetry/traces.ts")).Traces(otlpEndpoint, log)
    : undefined;
  teardown.add(() => traces?.close());
  const requests = new Requests({ metrics, traces, log, logsAll: logRequests });

  const last = readConnection(home, process.getuid!());
  // A cluster's member that starts again within one process stays where it was.
  const port = options.port === 0 && last?.pid === process.pid ? undefined : options.port;
  const listeners = await listen({ ...options, port }, log, last && Number(new URL(last.url).port || 80));
  teardown.add(
    () => listeners.close(),
    () => requests.drain(teardown.killsSandboxes ? 0 : 1000 * options.stopGrace),
    () => admission.close(),
  );
  const { url, ports } = listeners;
  for (const each of ports) ownPorts.add(each);
  const [site, sweep] = [siteOf(options, ports[0]), new Sweep()];
  const services: Services = {
    ...site,
    ...parts,
    createWait,
    maxImageBytes: options.maxImageSize * MIB,
    sweep,
    requests,
    metrics,
    controlToken,
    metricsToken,
    url: url.origin,
    sessions: new Sessions({ keys, ledger, sweep, shelf: manner.grants }),
    consoleFolder: join(BUILT, "console"),
    stop: (how) => teardown.ask(how),
  };
  services.front = manner.openFront?.(services);
  const api = createListener(services);
  return {
    services,
    api,
    connection: { version: 1, url: url.origin, domain: site.domain, controlToken, pid: process.pid },
    begin: () => listeners.serve(manner.guard?.(api) ?? api),
  };
}

/** For a server that has started. */
export function running(
  { store, log }: Assembly,
  options: ServerOptions,
  teardown: Teardown,
  url: string,
): RunningServer {
  const trimming = returnFreedMemory(BUILT, log);
  teardown.add(() => trimming.close());
  // Writes that wait for a database which is away would keep the server from ever stopping.
  teardown.add(() => void setTimeout(() => store.stopWaiting(), 1000 * options.stopGrace).unref());
  const closed = teardown.asked.then(() => teardown.run());
  return { url, closed, close: () => (teardown.ask(), closed) };
}
