import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { Envd } from "../support/envd.ts";
import { test } from "../support/fixtures.ts";
import { cgroupsNamed, processesIn } from "../support/host.ts";
import { sh } from "../support/shell.ts";

test.for(["../images", "base/../base", "./base", "base,upperdir=x", "--help", "base\0", "__proto__"])(
  "the template name %j is never a path",
  async (templateID, { server }) => {
    const { status } = await server.api("POST", "/v2/sandboxes", { json: { templateID } });

    expect(status).toBeOneOf([400, 404]);
  },
);

test("a sandbox id is never a path", async ({ server, sandbox }) => {
  for (const id of [
    "../../store",
    `../container/${sandbox.sandboxId}`,
    `${sandbox.sandboxId}/.`,
    "__proto__",
  ]) {
    const removal = await server.api("DELETE", `/sandboxes/${encodeURIComponent(id)}`);
    const health = await new Envd(server.url, id, "token").http("GET", "/health");

    expect(removal.status, id).toBeOneOf([400, 404]);
    expect(health.status, id).toBeOneOf([400, 502]);
  }
  expect(existsSync(server.home.store)).toBe(true);
  expect(await sh(sandbox, "echo alive")).toBe("alive");
});

test("metadata, variables and keys reach no host path, mount or command line", async ({ server, create }) => {
  const canary = join(server.home.root, "canary");
  const hostile = `--root=${canary},upperdir=${canary} $(touch ${canary})`;

  // The disk size keeps it from the pool, so it is started with the request in hand.
  const sandbox = await create({
    diskSizeMB: 100,
    metadata: { [hostile]: hostile, "run.oci.keep_original_groups": "canary" },
    envs: { HOSTILE: hostile, LD_DEBUG_OUTPUT: canary },
    idempotencyKey: "canary",
  });

  expect(await sh(sandbox, "printenv HOSTILE")).toBe(hostile);
  expect((await sandbox.getInfo()).metadata[hostile]).toBe(hostile);
  expect(existsSync(canary)).toBe(false);
  expect(cgroupsNamed(sandbox.sandboxId).join()).not.toContain("canary");
  const pids = processesIn(sandbox.sandboxId);
  expect(pids).not.toEqual([]);
  for (const file of pids.flatMap((pid) => ["cmdline", "mountinfo"].map((name) => `/proc/${pid}/${name}`))) {
    expect(readFileSync(file, "utf8"), file).not.toContain("canary");
  }
});
