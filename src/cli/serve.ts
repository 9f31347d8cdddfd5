/** `glovebox serve`, as root. */
import { json } from "node:stream/consumers";
import type { Home } from "../home.ts";
import { startServer } from "../server.ts";
import type { RunningServer } from "../serving.ts";
import { STOP_SIGNALS } from "./exit.ts";
import { rememberFlags } from "./settings/remembered.ts";
import { type Startup, settle } from "./settings/startup.ts";
import type { Flags } from "./settings/table.ts";
import { checkFlags } from "./settings/values.ts";
import { kitsNeededBy } from "./setup-kits.ts";
import { setUpToServe } from "./setup.ts";
import { takeReadyNotice } from "./systemd.ts";

export async function serve(
  home: Home,
  { handedOver, ...given }: Flags & { handedOver?: boolean },
): Promise<void> {
  const sayReady = takeReadyNotice();
  const { flags, options } = handedOver
    ? ((await json(process.stdin)) as Startup)
    : await settle(home, checkFlags(given));
  await setUpToServe(home, handedOver ? [] : kitsNeededBy(home, options));
  const start = async (): Promise<RunningServer> => {
    const server = await startServer(home, options);
    rememberFlags(home, flags);
    return server;
  };
  await serveUntilStopped(start, { sayReady });
}

/** `givesUpStart` is for a start that may wait for other machines without end. */
export async function serveUntilStopped(
  start: () => Promise<RunningServer>,
  { sayReady = takeReadyNotice(), givesUpStart = false },
): Promise<void> {
  // Listening first means that a signal is never missed by a server that clients can already see.
  const signalled = new Promise<undefined>((resolve) => {
    for (const signal of STOP_SIGNALS) process.on(signal, () => resolve(undefined));
  });
  const server = await (givesUpStart ? Promise.race([start(), signalled]) : start());
  if (!server) return;
  void sayReady();
  await Promise.race([server.closed, signalled.then(() => server.close())]);
}
