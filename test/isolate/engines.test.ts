/** Engines: whose they are, how they are confined, and what becomes of them. */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { basename } from "node:path";
import { expect } from "vitest";
import { endReasonOf } from "../support/fixtures.ts";
import {
  killRuntime,
  NO_TRACES,
  processesIn,
  signalRuntime,
  statusField,
  tracesOf,
} from "../support/host.ts";
import { newTeam } from "../support/teams.ts";
import { enginesOf, isolateOn, test, valueOf } from "./fixtures.ts";

function engineOf(server, { sandboxId }): string {
  return basename(
    enginesOf(server).find((folder) => readdirSync(folder).some((name) => name.endsWith(sandboxId)))!,
  );
}

test("a team's isolates share a confined engine, pooled ones too, and no other team's do", async ({
  server,
}) => {
  const teams = [await newTeam(server), await newTeam(server)];
  const engines = teams.map(() => new Set<string>());

  for (let round = 0; round < 4; round++) {
    for (const [index, team] of teams.entries())
      engines[index].add(engineOf(server, await isolateOn(server, team.sdk)));
    await expect
      .poll(
        () =>
          enginesOf(server)
            .flatMap((folder) => readdirSync(folder))
            .filter((name) => name.startsWith("isolate-")).length,
      )
      .toBeGreaterThan(2 * round + 3);
  }

  expect(engines.map(({ size }) => size)).toEqual([1, 1]);
  const nodes = engines.map(([id]) =>
    processesIn(id).find((pid) => statusField(pid, "Name")?.startsWith("node"))!,
  );
  for (const kind of ["user", "net", "pid", "mnt"])
    expect(
      new Set([...nodes, process.pid].map((pid) => readlinkSync(`/proc/${pid}/ns/${kind}`))).size,
      kind,
    ).toBe(3);
  expect(["Seccomp", "CapEff", "NoNewPrivs"].map((field) => Number(statusField(nodes[0], field)))).toEqual([
    2, 0, 1,
  ]);
  expect(readFileSync(`/proc/${nodes[0]}/net/dev`, "utf8").match(/\w+(?=:)/g)).toEqual(["lo"]);
});

test("more isolates than one engine takes all answer", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });

  const isolates = await Promise.all(
    Array.from({ length: 66 }, () => isolateOn(server, { metadata: { "glovebox.memoryMB": "16" } })),
  );

  await Promise.all(isolates.map((each, index) => valueOf(each, `var own = ${index}`)));
  expect(await Promise.all(isolates.map((each) => valueOf(each, "own")))).toEqual(
    isolates.map((_, index) => String(index)),
  );
  expect(enginesOf(server)).toHaveLength(2);
});

test("isolates outlive the server, and their engine goes with the last of them", async ({ startServer }) => {
  const server = await startServer();
  const isolate = await isolateOn(server);
  const engine = engineOf(server, isolate);
  await valueOf(isolate, "var kept = 7; require('fs').writeFileSync('note', 'file')");

  for (const end of [() => server.crash(), () => server.stop()]) {
    await end();
    await server.restart();
    expect(await valueOf(isolate, "kept + require('fs').readFileSync('note', 'utf8')")).toBe("7file");
  }
  const later = await isolateOn(server);
  const laterEngine = engineOf(server, later);
  await isolate.kill();

  await expect.poll(() => tracesOf(server.home.root, engine)).toEqual(NO_TRACES);
  expect(await valueOf(later, "1")).toBe("1");
  await server.stop({ killSandboxes: true });
  expect(tracesOf(server.home.root, laterEngine)).toEqual(NO_TRACES);
});

test("the death of an engine ends its own isolates, whether or not a server is there", async ({
  startServer,
}) => {
  const server = await startServer();
  const other = await newTeam(server);
  const [isolate, bystander] = [await isolateOn(server), await isolateOn(server, other.sdk)];
  const engine = engineOf(server, isolate);

  process.kill(
    processesIn(engine).find((pid) => statusField(pid, "Name")?.startsWith("node"))!,
    "SIGKILL",
  );

  await expect.poll(() => endReasonOf(server, isolate.sandboxId)).toBe("crashed");
  await expect.poll(() => tracesOf(server.home.root, engine)).toEqual(NO_TRACES);
  const next = await isolateOn(server);
  expect([await valueOf(bystander, "1"), await valueOf(next, "2")]).toEqual(["1", "2"]);

  const nextEngine = engineOf(server, next);
  await server.crash();
  killRuntime(nextEngine);
  await server.restart();
  await expect.poll(() => endReasonOf(server, next.sandboxId)).toBe("lost");
  await expect.poll(() => tracesOf(server.home.root, nextEngine)).toEqual(NO_TRACES);
  expect(await valueOf(bystander, "1")).toBe("1");
});

test("an engine that does not end an isolate when it is told to is killed", async ({ startServer }) => {
  const server = await startServer({ pool: 0 });
  const isolate = await isolateOn(server);
  const engine = engineOf(server, isolate);
  signalRuntime(engine, "SIGSTOP");

  await isolate.kill();

  await expect.poll(() => processesIn(engine), { timeout: 60_000 }).toEqual([]);
});

test("an isolate ends at its timeout, and one with a name is found again", async ({ server }) => {
  const metadata = { "glovebox.name": "scratch" };
  const first = await isolateOn(server, { metadata });

  expect((await isolateOn(server, { metadata })).sandboxId).toBe(first.sandboxId);
  await first.setTimeout(1000);

  await expect.poll(() => endReasonOf(server, first.sandboxId)).toBe("timeout");
});
