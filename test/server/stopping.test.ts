import { expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { createOn, endReasonOf, test } from "../support/fixtures.ts";
import { cgroupsNamed, NO_TRACES, serverGroupOf, tracesOf } from "../support/host.ts";
import { background } from "../support/shell.ts";

async function terminate(server, signal) {
  process.kill(server.pid, signal);
  await until("the server to exit", () => !server.running);
}

test.for([
  { how: "a stop request", stop: (server) => server.stop() },
  { how: "SIGTERM", stop: (server) => terminate(server, "SIGTERM") },
  { how: "SIGINT", stop: (server) => terminate(server, "SIGINT") },
])(
  "$how destroys the pool and leaves sandboxes, even with streams open",
  async ({ stop }, { startServer }) => {
    const server = await startServer({ pool: 2 });
    const sandbox = await createOn(server);
    await background(sandbox, "sleep 600");
    await server.poolFilled();
    const pooled = server.sandboxFolders().filter((id) => id !== sandbox.sandboxId);

    await stop(server);

    expect(server.sandboxFolders()).toEqual([sandbox.sandboxId]);
    expect(pooled.flatMap(cgroupsNamed)).toEqual([]);
  },
);

test("a stop that kills the sandboxes leaves nothing, even while the pool refills", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 8 });
  const { sandboxId } = await createOn(server);
  const group = serverGroupOf(sandboxId);

  await server.stop({ killSandboxes: true });

  expect(server.sandboxFolders()).toEqual([]);
  expect(cgroupsNamed(group)).toEqual([]);
  await expect.poll(() => tracesOf(server.home.root, sandboxId)).toEqual(NO_TRACES);
  await server.restart();
  expect(await endReasonOf(server, sandboxId)).toBe("killed");
});
