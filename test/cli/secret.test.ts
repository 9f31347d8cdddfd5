import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect } from "vitest";
import { test } from "../network/harness/fixtures.ts";
import type { MockHost } from "../network/harness/mock-host.ts";
import type { TestServer } from "../support/server.ts";
import { finished, GLOVEBOX, glovebox } from "./launcher.ts";

async function listed(server: TestServer, ...flags: string[]) {
  return JSON.parse((await glovebox(server.home, ["secret", "ls", "--json", ...flags])).stdout);
}

/** What the host receives when a sandbox sends it the secret. */
async function valueSentTo(site: MockHost, server: TestServer, secret: string) {
  const script = `curl -sS -H "X-Key: <$KEY>" https://${site.name}/v1/models`;
  const result = await glovebox(server.home, ["run", "--secret", `KEY=${secret}`, "sh", "-c", script]);
  expect(result).toMatchObject({ status: 0, stdout: site.greeting });
  return site.requests.at(-1)?.headers["x-key"];
}

test("a secret from stdin reaches its host, and the sandbox holds only a placeholder", async ({
  network,
  server,
}) => {
  const site = await network.site();

  const stored = await glovebox(server.home, ["secret", "set", "API_KEY", "--host", site.name], {
    input: "canary one\r\n",
  });

  expect(stored).toMatchObject({ status: 0, stdout: "", stderr: expect.not.stringContaining("canary") });
  expect(await valueSentTo(site, server, "api_key")).toBe("<canary one>");
  const { stdout } = await glovebox(server.home, ["run", "--secret", "API_KEY", "printenv", "API_KEY"]);
  expect(stdout).toMatch(/^glovebox-secret-\w+\n$/);
});

test("a rotation keeps where the secret may go, unless --host says it anew", async ({ network, server }) => {
  const site = await network.site();
  const set = (value: string, ...flags: string[]) =>
    glovebox(server.home, ["secret", "set", "rotated", "--from-env", "VALUE", ...flags], {
      env: { VALUE: value },
    });
  const current = async () => (await listed(server)).find(({ name }: { name: string }) => name === "rotated");
  await set("canary-one", "--host", site.name, "--method", "GET", "--path", "/v1/*");

  await set("canary-two");
  expect(await current()).toMatchObject({
    currentVersion: 2,
    hosts: [site.name],
    methods: ["GET"],
    paths: ["/v1/*"],
  });
  expect(await valueSentTo(site, server, "rotated")).toBe("<canary-two>");

  await set("canary-three", "--host", "a.test", "--host", "*.b.test");
  const { stdout } = await glovebox(server.home, ["secret", "ls"]);
  expect(stdout).toMatch(/^rotated +3 +a\.test,\*\.b\.test +any +any /m);
  expect(stdout).not.toContain("canary");
});

test("a terminal is prompted, and echoes nothing", async ({ network, server }) => {
  const site = await network.site();
  const terminal = spawn(
    "script",
    ["-qec", `"$GLOVEBOX" secret set typed --host ${site.name}`, "/dev/null"],
    {
      env: { ...process.env, GLOVEBOX, GLOVEBOX_HOME: server.home.root, SHELL: "/bin/sh", TERM: "xterm" },
    },
  );
  let shown = "";
  while (!shown.includes("(hidden): ")) shown += await once(terminal.stdout, "data");

  terminal.stdin.write("canary-typedx\u007F\r");

  expect(await finished(terminal)).toMatchObject({
    status: 0,
    stdout: expect.not.stringContaining("canary"),
  });
  expect(await valueSentTo(site, server, "typed")).toBe("<canary-typed>");
});

test("--team picks whose secrets are set, listed and removed", async ({ server }) => {
  const team = ["--team", "Équipe 二"];
  await server.addTeam("Équipe 二");

  await glovebox(server.home, ["secret", "set", "theirs", "--host", "a.test", ...team], {
    input: "canary-value",
  });

  expect(await listed(server, ...team)).toMatchObject([{ name: "theirs" }]);
  expect((await glovebox(server.home, ["secret", "rm", "theirs"])).status).toBe(125);
  expect((await glovebox(server.home, ["secret", "rm", "theirs", ...team])).status).toBe(0);
  expect(await listed(server, ...team)).toEqual([]);
});

test("ls reads every page", async ({ server }) => {
  const headers = { "X-API-Key": await server.addTeam("many") };
  for (let n = 0; n < 101; n++)
    await server.api("POST", "/secrets", { headers, json: { name: `key-${n}`, value: "canary-value" } });

  expect(await listed(server, "--team", "many")).toHaveLength(101);
});

test.for([
  ["new --host a.test canary", "", "only the name"],
  ["new=canary --host a.test", "", "only the name"],
  ["new --host a.test --from-env canary", "", "not exported"],
  ["new --host a.test", "\n", "empty"],
  ["new --host a.test", Buffer.from([0xff, 0xfe, 0x41, 0]), "UTF-8"],
  ["new --host a.test", "canary".repeat(50_000), "KiB"],
  ["new", "canary-value", "--host"],
  ["new --host https://a.test/", "canary-value", "https://a.test/"],
  ["new --host a.test --team nobody", "canary-value", "nobody"],
] as const)("secret set %s is refused", async ([args, input, mention], { server }) => {
  const { status, stderr } = await glovebox(server.home, ["secret", "set", ...args.split(" ")], { input });

  expect({ status, stderr }).toEqual({ status: 125, stderr: expect.stringContaining(mention) });
  expect(stderr).not.toContain("canary");
});

test("run names a secret that is not stored", async ({ server }) => {
  expect(await glovebox(server.home, ["run", "--secret", "KEY=absent", "true"])).toMatchObject({
    status: 125,
    stderr: expect.stringContaining("absent"),
  });
});
