import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { scaled, until } from "../support/deadlines.ts";
import { test } from "../support/fixtures.ts";
import { becomes, conditionOf, eventsOf, PERSISTENT, visit, WEB_SERVER } from "../support/lifecycle.ts";
import { python, sh } from "../support/shell.ts";

const IDLE_S = scaled(3);
const IDLE = { "glovebox.idleTimeout": String(IDLE_S) };
/** Long enough for the timeout to have fired, had nothing held it off. */
const ACTIVE_S = 2 * IDLE_S;

async function keepUp(action: () => Promise<unknown>) {
  for (const end = Date.now() + 1000 * ACTIVE_S; Date.now() < end; await sleep(300)) await action();
}

test.concurrent("an idle sandbox is frozen, whatever waits inside or looks on, and again after a wake", async ({
  server,
  create,
}) => {
  const sandbox = await create({ metadata: { ...IDLE, ...PERSISTENT, "glovebox.service.web": WEB_SERVER } });
  await sandbox.files.watchDir(".", () => undefined, { timeoutMs: 0, onExit: () => undefined });
  const isFrozen = async () => {
    await Promise.all([sandbox.isRunning(), sleep(300)]);
    return (await conditionOf(server, sandbox)) === "frozen";
  };

  await until("a pause", isFrozen);
  expect((await visit(server, sandbox)).body).toBe("hello");
  await until("another pause", isFrozen);

  const pause = { keeps: "memory", reason: "idle" };
  expect(await eventsOf(server, sandbox, "sandbox.paused")).toEqual([pause, pause]);
});

const ACTIVITIES = {
  "file calls": (sandbox) => keepUp(() => sandbox.files.exists(".")),
  "calls to connect": (sandbox) => keepUp(() => sandbox.connect({ timeoutMs: 1000 })),
  "a silent command that a client waits for": (sandbox) => sh(sandbox, `sleep ${ACTIVE_S}`),
  async "preview requests"(sandbox, server) {
    await sh(sandbox, `(${WEB_SERVER}) > /dev/null 2>&1 &`);
    await keepUp(() => visit(server, sandbox));
  },
  async "work that no client waits for"(sandbox) {
    // A tenth of a core.
    const program = `
import time
end = time.monotonic() + ${ACTIVE_S + 1}
while time.monotonic() < end:
    spun = time.process_time() + 0.01
    while time.process_time() < spun: pass
    time.sleep(0.09)`;
    await sh(sandbox, `(${python(program)}\n) > /dev/null 2>&1 &`);
    await sleep(1000 * ACTIVE_S);
  },
};

test.concurrent.for(Object.keys(ACTIVITIES))(
  "it is not idle during %s, and an ordinary sandbox ends after it",
  async (activity, { server, create }) => {
    const sandbox = await create({ metadata: IDLE });

    await ACTIVITIES[activity](sandbox, server);

    expect(await conditionOf(server, sandbox)).toBe("running");
    await becomes(server, sandbox, "idle");
  },
);
