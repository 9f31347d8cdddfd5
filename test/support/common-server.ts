/**
 * A `test` whose server also serves the worker's other files that import this one. It suits a file that looks only
 * at its own sandboxes: not at the server's memory or log, and not at names that another file could have taken.
 */
import { test as base, startUsualServer } from "./fixtures.ts";
import type { TestServer } from "./server.ts";

export const test = base.extend<{ commonServer: TestServer; sharedServer: TestServer }>({
  commonServer: [
    // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's needs from this pattern.
    async ({}, use) => {
      const server = await startUsualServer();
      await use(server);
      await server.dispose();
    },
    { scope: "worker" },
  ],

  sharedServer: [
    async ({ commonServer: server }, use) => {
      // The file that brought it down has failed, and this one should not.
      if (!server.running) await server.restart();
      await use(server);
      const { body: left } = await server.api("GET", "/v2/sandboxes");
      for (const { sandboxID } of left) await server.api("DELETE", `/sandboxes/${sandboxID}`);
    },
    { scope: "file" },
  ],
});
