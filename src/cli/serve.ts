/** `glovebox serve`, as root. */
import type { Home } from "../home.ts";
import type { ServerOptions } from "../options.ts";
import { startServer } from "../server.ts";
import { saveOptions } from "./saved-options.ts";
import { setUp } from "./setup.ts";

export async function serve(home: Home, options: ServerOptions): Promise<void> {
  await setUp(home);
  // Listening first means that a signal is never missed by a server that clients can already see.
  const signalled = new Promise<void>((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => resolve());
  });
  const server = await startServer(home, options);
  saveOptions(home, options);
  await Promise.race([server.closed, signalled.then(() => server.close())]);
}
