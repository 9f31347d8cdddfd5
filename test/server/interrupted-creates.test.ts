import { execSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { test as base, createOn, endReasonOf } from "../support/fixtures.ts";
import { NO_TRACES, tracesOf } from "../support/host.ts";
import { failureOf, sh } from "../support/shell.ts";

const test = base.extend({
  /** Wraps the real runtime, so that a test can hold a create midway, and then let it go on or fail it. */
  // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's needs from this pattern.
  runtime: async ({}, use) => {
    const folder = mkdtempSync("/var/tmp/glovebox-runtime-");
    const real = execSync("command -v crun || command -v runc", { encoding: "utf8" }).trim();
    const [path, held, failure] = [basename(real), "held", "failure"].map((name) => join(folder, name));
    const script = `#!/bin/sh
      while [ -e ${held} ]; do /bin/sleep 0.02; done
      if [ -e ${failure} ]; then /bin/cat ${failure} >&2; /bin/rm ${failure}; exit 1; fi
      exec ${real} "$@"`;
    writeFileSync(path, script, { mode: 0o755 });
    await use({
      path,
      hold: () => writeFileSync(held, ""),
      release: () => rmSync(held),
      failOnce: (message) => writeFileSync(failure, message),
    });
    rmSync(folder, { recursive: true });
  },
});

/** Hangs up on a create while its sandbox is starting, and gives that sandbox's id. */
async function abortMidway(server, runtime, options = {}) {
  const abort = new AbortController();
  runtime.hold();
  const failure = failureOf(createOn(server, { ...options, signal: abort.signal }));
  const id = await until("the sandbox's folder", () => server.sandboxFolders()[0]);
  abort.abort();
  await failure;
  // A round trip on another connection lets the server notice the first one close.
  await server.status();
  runtime.release();
  return id;
}

test("a create that the client aborts is killed", async ({ runtime, startServer }) => {
  const server = await startServer({ pool: 0, runtime: runtime.path });

  const id = await abortMidway(server, runtime);

  await expect.poll(() => endReasonOf(server, id)).toBe("abandoned");
  await expect.poll(() => tracesOf(server.home.root, id)).toEqual(NO_TRACES);
  expect(await server.status()).toMatchObject({ sandboxes: 0 });
});

test("with an idempotency key, it is kept for the retry", async ({ runtime, startServer }) => {
  const server = await startServer({ pool: 0, runtime: runtime.path });

  const id = await abortMidway(server, runtime, { idempotencyKey: "retry" });
  const retried = await createOn(server, { idempotencyKey: "retry" });

  expect(await sh(retried, "echo $E2B_SANDBOX_ID")).toBe(id);
});

test("a create that the runtime fails leaves nothing, and the next one works", async ({
  runtime,
  startServer,
}) => {
  const server = await startServer({ pool: 0, runtime: runtime.path });
  runtime.hold();
  const failure = failureOf(createOn(server));
  const id = await until("the sandbox's folder", () => server.sandboxFolders()[0]);

  runtime.failOnce("the runtime is broken");
  runtime.release();

  expect((await failure).message + server.log()).toContain("the runtime is broken");
  await expect.poll(() => tracesOf(server.home.root, id)).toEqual(NO_TRACES);
  expect(await sh(await createOn(server), "echo alive")).toBe("alive");
});
