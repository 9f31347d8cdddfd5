/** The `test` that network tests import: the usual fixtures, with every server inside the file's `network`. */
import { test as base, runtime, showLogOnFailure } from "../../support/fixtures.ts";
import type { TestServer } from "../../support/server.ts";
import { Network, type NetworkServerSettings } from "./network.ts";

interface Fixtures {
  network: Network;
  sharedServer: TestServer;
  startServer: (settings?: NetworkServerSettings) => Promise<TestServer>;
}

type Settings = NetworkServerSettings;

/** `settingsFor` gives the settings of the file's shared server, and may start mocks that they name. */
export function networkTest(settingsFor: (network: Network) => Settings | Promise<Settings> = () => ({})) {
  return base.extend<Fixtures>({
    network: [
      // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's needs from this pattern.
      async ({}, use) => {
        const network = await Network.create();
        await use(network);
        await network.dispose();
      },
      { scope: "file" },
    ],

    sharedServer: [
      async ({ network }, use) => {
        const server = await network.startServer({ runtime, ...(await settingsFor(network)) });
        await use(server);
        await server.dispose();
      },
      { scope: "file" },
    ],

    startServer: async ({ network, task }, use) => {
      const servers: TestServer[] = [];
      await use(async (settings) => {
        const server = await network.startServer({ runtime, pool: 0, ...settings });
        servers.push(server);
        return server;
      });
      for (const server of servers) showLogOnFailure(server, task);
      await Promise.all(servers.map((server) => server.dispose()));
    },
  });
}

export const test = networkTest();
