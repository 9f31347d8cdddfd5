import { expect } from "vitest";
import { Preview } from "../previews/client.ts";
import { test } from "../support/common-server.ts";
import { envdOf } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import {
  conditionOf,
  eventsOf,
  FILES_ONLY,
  PERSISTENT,
  visit,
  WAKES,
  WEB_SERVER,
} from "../support/lifecycle.ts";
import { failureOf, sh } from "../support/shell.ts";

const WEB = { "glovebox.service.web": WEB_SERVER };

test.for([{ mode: "full" }, FILES_ONLY] as const)(
  "after a pause with the mode $mode, each kind of request wakes it and is served",
  async (options, { server, create }) => {
    const sandbox = await create({ ...WAKES, metadata: WEB });
    await sandbox.files.write("note", "hello");
    const link = await sandbox.downloadUrl("note");
    const requests = {
      command: () => sh(sandbox, "cat note"),
      file: () => sandbox.files.read("note"),
      link: async () => (await send("GET", link)).body,
      preview: async () => (await Preview.of(server, sandbox).visit()).body,
    };

    for (const [kind, request] of Object.entries(requests)) {
      expect(await sandbox.pause(options)).toBe(true);
      expect({ kind, answer: await request() }).toEqual({ kind, answer: "hello" });
    }

    const kept = options.mode === "full" ? "memory" : "files";
    expect(await eventsOf(server, sandbox, "sandbox.resumed")).toMatchObject(
      Object.keys(requests).map(() => ({ kept, reason: "traffic" })),
    );
  },
);

test.for([{ mode: "full" }, FILES_ONLY] as const)(
  "after a pause with the mode $mode, 20 requests at once cause one resume",
  async (options, { server, create }) => {
    // The port opens late, so requests to the stored one must wait for it.
    const sandbox = await create({
      metadata: { ...PERSISTENT, "glovebox.service.web": `sleep 0.5; ${WEB_SERVER}` },
    });
    await sandbox.files.write("note", "hello");
    await sandbox.pause(options);
    const requests = [() => sandbox.files.read("note"), async () => (await visit(server, sandbox)).body];

    const answers = await Promise.all(Array.from({ length: 20 }, (_, index) => requests[index % 2]()));

    expect(answers).toEqual(Array(20).fill("hello"));
    expect(await eventsOf(server, sandbox, "sandbox.resumed")).toHaveLength(1);
  },
);

test("a woken sandbox gets its first timeout again, and five minutes at least", async ({ create }) => {
  for (const [timeoutMs, lifetimeMs] of [
    [120_000, 300_000],
    [3_600_000, 3_600_000],
  ]) {
    const sandbox = await create({ ...WAKES, timeoutMs });
    await sandbox.pause();
    const before = Date.now();

    await sandbox.files.exists(".");

    const wokenAt = (await sandbox.getInfo()).endAt.getTime() - lifetimeMs;
    expect(wokenAt).toSatisfy((time) => time >= before && time <= Date.now());
  }
});

test("neither a wrong token nor a look at its state wakes it", async ({ server, create }) => {
  const sandbox = await create({ ...WAKES, metadata: WEB, network: { allowPublicTraffic: false } });
  const link = await sandbox.downloadUrl("note");
  await sandbox.pause();

  const refusals = [
    await envdOf(server, sandbox).call("process.Process/List", {}, { "X-Access-Token": "wrong" }),
    await send("GET", link.replace("path=note", "path=other")),
    await visit(server, sandbox),
    await visit(server, sandbox, { "E2b-Traffic-Access-Token": "wrong" }),
  ];
  await Promise.all([sandbox.getInfo(), sandbox.getMetrics(), sandbox.isRunning()]);

  for (const { status } of refusals) expect(status).toBeOneOf([401, 403]);
  expect(await conditionOf(server, sandbox)).toBe("frozen");
  const token = { "E2b-Traffic-Access-Token": sandbox.trafficAccessToken };
  expect((await visit(server, sandbox, token)).body).toBe("hello");
});

test.for([
  { kind: "an ordinary sandbox", options: { lifecycle: { onTimeout: "pause" } } },
  {
    kind: "a persistent one",
    options: { metadata: PERSISTENT, lifecycle: { onTimeout: "pause", autoResume: false } },
  },
] as const)("without autoResume, nothing wakes $kind", async ({ options }, { server, create }) => {
  const sandbox = await create(options);
  const link = await sandbox.downloadUrl("note");
  await sandbox.pause();

  expect((await failureOf(sh(sandbox, "true"))).message).toMatch(/paused/);
  expect([(await send("GET", link)).status, (await visit(server, sandbox)).status]).toEqual([502, 502]);
  expect(await conditionOf(server, sandbox)).toBe("frozen");
});
