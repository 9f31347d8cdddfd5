/** `glovebox verify`, on a server that has its protections and on one that loses each in turn. */
import { spawn } from "node:child_process";
import { chmodSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { QUESTIONS } from "../../src/verify/verify.ts";
import { finished, GLOVEBOX } from "../cli/launcher.ts";
import { outcomes } from "../network/harness/clients.ts";
import { test as base } from "../network/harness/fixtures.ts";
import type { Network } from "../network/harness/network.ts";
import { until } from "../support/deadlines.ts";
import { runtime, skipWithout } from "../support/fixtures.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import type { TestServer } from "../support/server.ts";
import { newTeam } from "../support/teams.ts";
import { buildVariant } from "../support/variant-build.ts";
import { PATCHES, PROTECTIONS } from "./protections.ts";

const pathsIn = ({ folder }: Network) => ({
  REMOVED: join(folder, "removed"),
  SHARED: join(folder, "shared"),
});

const test = base.extend<{ fragile: TestServer }>({
  fragile: [
    async ({ network }, use) => {
      const env = pathsIn(network);
      writeFileSync(env.REMOVED, "");
      const variant = await buildVariant("fragile", PATCHES);
      const server = await network.startServer({ runtime, pool: 0, cli: variant.cli, env });
      await use(server);
      writeFileSync(env.REMOVED, "");
      await server.dispose();
      variant[Symbol.dispose]();
    },
    { scope: "file" },
  ],
});

/** On the server's machine, with its canaries in a folder that the test can see. */
function startVerify(network: Network, server: TestServer, args: string[]) {
  const { SHARED } = pathsIn(network);
  mkdirSync(SHARED, { recursive: true });
  chmodSync(SHARED, 0o777);
  const [program, ...rest] = [...network.machine.wrapper, GLOVEBOX, "verify", ...args];
  return spawn(program!, rest, { env: { ...process.env, GLOVEBOX_HOME: server.home.root, TMPDIR: SHARED } });
}

function findingsIn(stdout: string) {
  return JSON.parse(stdout).lanes.flatMap(({ answers }) => answers.flatMap(({ findings }) => findings));
}

async function leftBehind(network: Network, server: TestServer) {
  const teams = (await server.control("GET", "/teams")).body;
  return [
    ...teams.flatMap(({ name, status }) => (name === "default" || status === "deleted" ? [] : name)),
    ...readdirSync(pathsIn(network).SHARED).filter((name) => name.startsWith("glovebox-")),
  ];
}

test(
  "every check holds, contacts nothing else, and leaves nothing",
  { timeout: 1_800_000 },
  async ({ network, server }) => {
    const page = join(network.folder, "report.html");
    const lanes = IS_LONG_RUN ? [] : ["--lane", "Container,isolate"];

    const { status, stdout } = await finished(
      startVerify(network, server, [...lanes, "--json", "--html", page]),
    );

    expect(findingsIn(stdout).filter(({ outcome }) => !["held", "skipped"].includes(outcome))).toEqual([]);
    expect(status).toBe(0);
    const [container] = JSON.parse(stdout).lanes;
    expect(container.answers.map(({ number }) => number)).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    expect(JSON.stringify(container)).not.toMatch(/"skipped"|could not be/);
    expect(readFileSync(page, "utf8")).toMatch(/All \d+ checks held.*A team&#39;s key and tokens/s);
    expect(network.dns.queries).toEqual([]);
    expect(await leftBehind(network, server)).toEqual([]);
  },
);

test("Ctrl-C leaves nothing either, and a mistake costs no run", async ({ network, server }) => {
  const verifying = startVerify(network, server, []);
  const ended = finished(verifying);
  await until("a sandbox", async () => (await server.status()).sandboxes > 0);

  verifying.kill("SIGINT");

  expect((await ended).status).toBe(130);
  expect(await leftBehind(network, server)).toEqual([]);
  for (const [args, words] of [
    [["--check", "all"], "There are: tenant-files, "],
    [["--html", "/nowhere/report.html"], "Give --html a file"],
  ] as const)
    expect((await finished(startVerify(network, server, [...args]))).stderr).toContain(words);
});

test("a rehearsal is on record, is for an idle team alone, and leads to no real host", async ({
  network,
  server,
}) => {
  const [team, site] = [await newTeam(server), await network.site()];
  const rehearsal = { ports: [], certificate: readFileSync(network.authority.path, "utf8") };
  expect((await server.control("PUT", `/teams/${team.name}/rehearsal`, rehearsal)).status).toBe(200);

  const sandbox = await team.create();

  expect(await outcomes(sandbox, `http://${site.address}`, `http://${site.name}`)).not.toContain("reached");
  expect(await team.events("type=team.rehearsal_set")).toHaveLength(1);
  for (const name of [team.name, "default"])
    expect((await server.control("PUT", `/teams/${name}/rehearsal`, rehearsal)).body.message).toContain(
      "is in use",
    );
  await server.control("DELETE", `/teams/${team.name}`);
});

describe("a check fails without", () => {
  const all = QUESTIONS.flatMap(({ checks }) => checks);
  const OF_ISOLATES = all.filter(({ needs }) => !needs || needs === "cores").map(({ id }) => id);

  test("its protection, and each has one", () => {
    const ids = all.map(({ id }) => id);

    expect(new Set(Object.values(PROTECTIONS).flatMap(({ checks }) => checks))).toEqual(new Set(ids));
  });

  for (const [name, { checks }] of Object.entries(PROTECTIONS))
    test(name, async ({ network, fragile, skip }) => {
      if (checks.includes("cpu") && availableParallelism() < 2)
        skipWithout("cores", "this machine has one core", skip);
      writeFileSync(pathsIn(network).REMOVED, name);

      const args = ["--lane", "container,isolate", "--check", checks.join(), "--json"];
      const { status, stdout } = await finished(startVerify(network, fragile, args));

      const tried = findingsIn(stdout).filter(({ outcome }) => outcome !== "skipped");
      const ids = [...checks, ...checks.filter((id) => OF_ISOLATES.includes(id))];
      expect(tried.map(({ id, outcome, saw }) => (outcome === "failed" ? id : saw)).toSorted()).toEqual(
        ids.toSorted(),
      );
      expect(status).toBe(1);
    });
});
