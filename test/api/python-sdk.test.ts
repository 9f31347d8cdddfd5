// The requests that E2B's Python SDK makes and the JavaScript one does not.
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { Envd, take, textOf } from "../support/envd.ts";
import { sh } from "../support/shell.ts";

const text = expect.stringMatching(/./);
const whole = expect.toSatisfy(Number.isInteger);
const time = expect.stringMatching(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/);

// Its generated models raise an error when one of these is missing.
const SANDBOX = { sandboxID: text, templateID: text, clientID: text, envdVersion: "0.6.13" };
const LISTED = {
  ...SANDBOX,
  startedAt: time,
  endAt: time,
  state: "running",
  cpuCount: whole,
  memoryMB: whole,
  diskSizeMB: whole,
};

const CREATE = {
  templateID: "base",
  autoPause: false,
  autoResume: { enabled: false },
  timeout: 300,
  metadata: {},
  envVars: {},
  secure: true,
  allow_internet_access: true,
};

const filesystem = (envd, method, json) => envd.call(`filesystem.Filesystem/${method}`, json);

test("the older create and connect routes give a working sandbox", async ({ server }) => {
  const created = await server.api("POST", "/sandboxes", { json: CREATE });
  const { sandboxID, envdAccessToken } = created.body;
  const connected = await server.api("POST", `/sandboxes/${sandboxID}/connect`, { json: { timeout: 300 } });

  expect(created).toMatchObject({ status: 201, body: { ...SANDBOX, domain: text, envdAccessToken: text } });
  expect(connected.status).toBe(200);
  expect({ ...connected.body, created: true, memory: false }).toEqual(created.body);
  const { stream } = await new Envd(server.url, sandboxID, envdAccessToken).start("echo hi");
  expect(textOf(await take(stream))).toBe("hi\n");
});

test("`secure: false` does not open a sandbox to anyone who knows its id", async ({ server }) => {
  const { status, body } = await server.api("POST", "/sandboxes", { json: { ...CREATE, secure: false } });

  expect(status).toBe(201);
  expect(await new Envd(server.url, body.sandboxID, body.envdAccessToken).http("GET", "/envs")).toMatchObject(
    { status: 200 },
  );
  expect(await new Envd(server.url, body.sandboxID, "").http("GET", "/envs")).toMatchObject({ status: 401 });
});

test("info, list and metrics have every required field", async ({ server, sandbox }) => {
  const path = `/sandboxes/${sandbox.sandboxId}`;

  expect((await server.api("GET", path)).body).toMatchObject(LISTED);
  expect((await server.api("GET", "/v2/sandboxes")).body[0]).toMatchObject(LISTED);
  await expect
    .poll(async () => (await server.api("GET", `${path}/metrics`)).body[0])
    .toMatchObject({
      timestamp: time,
      timestampUnix: whole,
      cpuCount: whole,
      cpuUsedPct: expect.any(Number),
      memUsed: whole,
      memTotal: whole,
      memCache: whole,
      diskUsed: whole,
      diskTotal: whole,
    });
});

test("a watcher is created, polled and removed", async ({ sandbox, envd }) => {
  await sandbox.files.makeDir("d/sub");
  const { watcherId } = (await filesystem(envd, "CreateWatcher", { path: "d", recursive: true })).body;
  const poll = async () => (await filesystem(envd, "GetWatcherEvents", { watcherId })).body.events ?? [];
  const events = [];
  expect(await poll()).toEqual([]);

  await sh(sandbox, "mkdir d/sub/a; rmdir d/sub/a");

  await expect.poll(async () => events.push(...(await poll()))).toBeGreaterThanOrEqual(2);
  expect(events).toEqual([
    { name: "sub/a", type: "EVENT_TYPE_CREATE" },
    { name: "sub/a", type: "EVENT_TYPE_REMOVE" },
  ]);
  expect(await poll()).toEqual([]);
  expect(await filesystem(envd, "RemoveWatcher", { watcherId })).toMatchObject({ status: 200, body: {} });
  for (const method of ["GetWatcherEvents", "RemoveWatcher"]) {
    expect(await filesystem(envd, method, { watcherId })).toMatchObject({
      status: 404,
      body: { code: "not_found" },
    });
  }
});

test("a watcher needs a folder, and belongs to one sandbox", async ({ server, envd }) => {
  const { body } = await server.api("POST", "/sandboxes", { json: CREATE });
  const other = new Envd(server.url, body.sandboxID, body.envdAccessToken);
  const { watcherId } = (await filesystem(envd, "CreateWatcher", { path: "/tmp" })).body;

  expect(await filesystem(envd, "CreateWatcher", { path: "missing" })).toMatchObject({ status: 404 });
  expect(await filesystem(envd, "CreateWatcher", { path: "/etc/passwd" })).toMatchObject({ status: 400 });
  expect(await filesystem(other, "GetWatcherEvents", { watcherId })).toMatchObject({ status: 404 });
  expect(await filesystem(envd, "GetWatcherEvents", { watcherId })).toMatchObject({ status: 200 });
});

/** Uploads parts as httpx writes them. Each is the rest of a Content-Disposition header, then content. */
function upload(envd, query, ...parts) {
  const boundary = "5f2b7c0e9d1a4368b0c4e7a19d3f6b82";
  const body = parts.map(
    ([head, content]) =>
      `--${boundary}\r\nContent-Disposition: form-data; name="file"${head}\r\n\r\n${content}\r\n`,
  );
  return envd.http("POST", `/files${query}`, {
    body: `${body.join("")}--${boundary}--\r\n`,
    headers: { "Content-Type": `multipart/form-data; boundary=${boundary}` },
  });
}

test("a part's filename is the whole path, whatever its content type", async ({ sandbox, envd }) => {
  const { body } = await upload(
    envd,
    "?username=user",
    ['; filename="docs/ü.txt"\r\nContent-Type: text/plain', "one\r\n--not the boundary"],
    ['; filename="/tmp/a/b.json"\r\nContent-Type: application/json', "{}"],
  );

  expect(body).toEqual([
    { name: "ü.txt", type: "file", path: "/home/user/docs/ü.txt" },
    { name: "b.json", type: "file", path: "/tmp/a/b.json" },
  ]);
  expect(await sandbox.files.read("docs/ü.txt")).toBe("one\r\n--not the boundary");
  expect(await sandbox.files.read("/tmp/a/b.json")).toBe("{}");
});

test("the query's path wins, and then a part needs no filename", async ({ sandbox, envd }) => {
  const large = "x".repeat(2_000_000);

  await upload(envd, "?path=named", ['; filename="ignored"', "one"]);
  await upload(envd, "?path=nameless", ["", large]);

  expect(await sh(sandbox, "stat -c '%n %s' *")).toBe("named 3\nnameless 2000000");
});
