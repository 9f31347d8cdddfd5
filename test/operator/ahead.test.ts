/** `glovebox pull`, `warm` and `run --template`, against a registry on loopback. */
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Sandbox } from "e2b";
import { afterAll, beforeAll, expect, test } from "vitest";
import { finished, glovebox, launch } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { busyboxEntries, imageOf, layerOf, type TestLayer, TestRegistry } from "../support/registry.ts";
import { TestServer } from "../support/server.ts";

let registry: TestRegistry;
let server: TestServer;
let tools: TestLayer;
/** Of the relay, through which the server reaches the registry. */
let host: string;
let requestCount = 0;
/** The relay answers nothing until this has resolved. */
let isOpen: Promise<unknown> = Promise.resolve();

const relay = createServer((incoming, outgoing) => {
  const { url, method, headers } = incoming;
  requestCount++;
  void isOpen.then(() =>
    request(registry.url + url, { method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode!, reply.headers)),
    ).end(),
  );
});

beforeAll(async () => {
  [registry, tools] = await Promise.all([TestRegistry.start(), layerOf(busyboxEntries(), "none")]);
  await once(relay.listen(0, "127.0.0.1"), "listening");
  host = `127.0.0.1:${(relay.address() as AddressInfo).port}`;
  server = await TestServer.start({ pool: 0, flags: ["--registry", `http://${host}`] });
});

afterAll(async () => {
  await Promise.all([server?.dispose(), registry?.stop()]);
  relay.close().closeAllConnections();
});

async function push(tag: string, word = tag): Promise<string> {
  await registry.push(`task:${tag}`, await imageOf([tools, { word }]));
  return `${host}/task:${tag}`;
}

const cli = (...args: string[]) => glovebox(server.home, args);

/** Starts the command with the registry stalled. `proceed` ends the stall. */
async function stalled(...args: string[]) {
  let proceed!: () => void;
  isOpen = new Promise<void>((resolve) => (proceed = resolve));
  const child = launch(server.home, args);
  child.stdin.end();
  let stderr = "";
  child.stderr.on("data", (bytes) => (stderr += bytes));
  const result = finished(child);
  await expect.poll(() => stderr).toContain("asking its registry");
  return { child, proceed, result };
}

test("pull takes a list as Windows saves it, goes on past a failure, and can skip what is here", async () => {
  const [first, second, absent] = [await push("1"), await push("2"), `${host}/task:absent`];
  const list = `\uFEFF# The tasks\r\n${absent}\r\n\r\n  ${first}  # again\r\n\t${second}`;
  const file = join(temporaryFolder(), "images.txt");
  writeFileSync(file, list);

  const { status, stdout, stderr } = await cli("pull", first, "base", "--file", file, "--jobs", "2");

  expect(stdout.trim().split("\n").toSorted()).toEqual([first, second, "base"]);
  expect(stderr).toContain(`${absent} failed.`);
  expect(stderr).toMatch(/3 of 4 ready, 1 failed\.\n$/);
  expect(status).toBe(125);

  await push("1", "moved");
  const asked = requestCount;
  const input = Buffer.from(`\uFEFF${first}\r\n${second}\r\n`, "utf16le");
  expect(await glovebox(server.home, ["pull", "--missing", "--file", "-"], { input })).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("2 of 2 ready."),
  });
  expect(await cli("run", "--template", first, "cat", "/word")).toMatchObject({ stdout: "1", stderr: "" });
  expect(requestCount).toBe(asked);
  expect(await cli("pull", first)).toMatchObject({ status: 0, stdout: `${first}\n` });
  expect((await cli("run", "--template", first, "cat", "/word")).stdout).toBe("moved");
});

test("a wrong list, flag or team is refused before anything is pulled", async () => {
  const asked = requestCount;
  const reference = `${host}/task:1`;
  const cases: [string[], string, string][] = [
    [["pull", "--file", "-"], `${reference}\n\na:1, b:2\n`, 'Line 3 of stdin, "a:1, b:2", is not one image'],
    [["pull", reference, "--team", "nobody"], "", 'no team named "nobody"'],
    [["warm", "--min", "0"], "", "Name the template"],
  ];

  const results = await Promise.all(cases.map(([args, input]) => glovebox(server.home, args, { input })));

  expect(results).toMatchObject(
    cases.map(([, , cause]) => ({ status: 125, stderr: expect.stringContaining(cause) })),
  );
  expect(requestCount).toBe(asked);
});

test("run shows a pull's progress and ends on Ctrl-C, and a snapshot's name is no image's", async () => {
  const reference = await push("slow");

  const interrupted = await stalled("run", "--template", reference, "true");
  interrupted.child.kill("SIGINT");
  await interrupted.result;
  const waiting = await stalled("run", "--template", reference, "cat", "/word");
  for (const { proceed } of [interrupted, waiting]) proceed();

  expect(await waiting.result).toMatchObject({
    status: 0,
    stdout: "slow",
    stderr: expect.stringContaining(`Waiting for ${reference}: `),
  });
  const sandbox = await Sandbox.create(reference, server.sdk);
  await sandbox.createSnapshot({ name: "task:saved" });
  await sandbox.kill();
  expect(await cli("run", "--template", "task:saved", "cat", "/word")).toMatchObject({
    status: 0,
    stdout: "slow",
  });
});

test("warm waits for an image, sets its pool, shows the hit rate, and unsets it", async () => {
  const reference = await push("pooled");
  const pool = async () =>
    (await server.api("GET", "/pools")).body.find(({ templateID }) => templateID === reference);

  const { proceed, result } = await stalled(
    "warm",
    reference,
    "--min",
    "1",
    "--max",
    "3",
    "--p90",
    "50",
    "--idle",
    "600",
  );
  proceed();

  expect(await result).toMatchObject({ status: 0, stderr: expect.stringContaining("keeps 1 to 3 waiting") });
  await expect.poll(pool).toMatchObject({ ready: 1, p90LimitMs: 50, idleSeconds: 600 });
  await (await Sandbox.create(reference, server.sdk)).kill();
  expect((await cli("warm")).stdout).toMatch(/task:pooled +yes +1 +3 +[01]\/1 +1 +0 +100% +\d+ ms/);
  expect((await cli("warm", reference, "--unset")).status).toBe(0);
  expect(await pool()).toBeUndefined();
});

test("only the operator sets a built-in template's pool", async () => {
  const byTeam = await server.api("PUT", "/pools/base", { json: { min: 1 } });
  const byOperator = await cli("warm", "base", "--min", "0", "--max", "2", "--json");

  expect(byTeam).toMatchObject({ status: 403, body: { message: expect.stringContaining("glovebox warm") } });
  expect(JSON.parse(byOperator.stdout)).toMatchObject({ templateID: "base", set: true, min: 0, max: 2 });
});

test("secret set stores a registry's login, and a rotation keeps what it is for", async () => {
  const set = (...flags: string[]) =>
    glovebox(server.home, ["secret", "set", "login", ...flags], { input: "ada:open" });

  const results = [await set("--registry", "registry.test"), await set()];

  for (const { stderr } of results) expect(stderr).toContain("(registry: registry.test;");
});

test("pull gives up at once when the server stops", async () => {
  const references = ["a", "b", "c"].map((tag) => `${host}/task:${tag}`);
  const { proceed, result } = await stalled("pull", ...references, "--jobs", "1");

  await server.crash();
  proceed();

  expect(await result).toMatchObject({
    status: 125,
    stderr: expect.stringMatching(/0 of 3 ready\.\n.*The server stopped before \S+task:a was ready/),
  });
});
