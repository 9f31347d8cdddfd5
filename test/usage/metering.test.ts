/** Usage is held to the ledger's own times and the kernel's own counters, so nothing here depends on the machine's speed. */
import { setTimeout as sleep } from "node:timers/promises";
import { Volume } from "e2b";
import { expect } from "vitest";
import { glovebox } from "../cli/launcher.ts";
import { test } from "../support/fixtures.ts";
import { cpuSecondsOf } from "../support/host.ts";
import { becomes, FILES_ONLY, PERSISTENT } from "../support/lifecycle.ts";
import { reboot } from "../support/reboot.ts";
import { background, python, sh } from "../support/shell.ts";
import { newTeam, withDatabase } from "../support/teams.ts";

/** A meter changes its state once the change is on the disk, a little after the event's time. */
const near = (seconds: number) =>
  expect.toSatisfy((actual) => Math.abs(actual - seconds) < 0.5, `about ${seconds}`);
const BURN = "timeout 1 sh -c 'while :; do :; done' || true";

const byState = async (team) =>
  Object.fromEntries((await team.usage("by=state")).groups.map((group) => [group.state, group]));

async function secondsBetween(team, types: string): Promise<number[]> {
  const times = (await team.events(`type=${types}`)).map(({ at }) => Date.parse(at) / 1000);
  return times.slice(1).map((time, index) => time - times[index]);
}

test("each state is charged for what it holds: no CPU once paused, and only storage once stored", async ({
  server,
}) => {
  const team = await newTeam(server);
  const sandbox = await team.create({ cpuCount: 2, memoryMB: 256, diskSizeMB: 2048 });
  await background(
    sandbox,
    python("import time\nheld = b'x' * 100 * 2**20\nopen('/tmp/held', 'w')\ntime.sleep(600)"),
  );
  await sh(
    sandbox,
    `head -c 64M /dev/urandom > data; sync; until [ -e /tmp/held ]; do sleep 0.05; done; ${BURN}; sleep 1`,
  );
  await sandbox.pause();
  const cpuSeconds = cpuSecondsOf(sandbox.sandboxId);
  await sleep(1200);
  await sandbox.pause(FILES_ONLY);
  await sleep(1200);
  await sandbox.kill();

  const { running, frozen, stored } = await byState(team);

  const spans = await secondsBetween(team, "sandbox.created,sandbox.paused,sandbox.ended");
  expect([running.seconds, frozen.seconds, stored.seconds]).toEqual(spans.map(near));
  const rates = (group, kind) =>
    Object.values(group[kind]).map((amount) => Number((amount / group.seconds).toFixed(3)));
  expect([running, frozen, stored].map((group) => rates(group, "reserved"))).toEqual([
    [2, 0.25, 0, 2],
    [0, 0.25, 0, 2],
    [0, 0, 0, 2],
  ]);
  expect(running.used.vcpuSeconds).toBeCloseTo(cpuSeconds, 0);
  const [inRange, nothing] = [
    (low, high) => expect.toSatisfy((gib) => gib * 1024 > low && gib * 1024 < high),
    0,
  ];
  expect(rates(frozen, "used")).toEqual([nothing, inRange(70, 130), nothing, inRange(60, 110)]);
  expect(rates(stored, "used")).toEqual([nothing, nothing, nothing, inRange(60, 110)]);
  expect([running.sandboxes, frozen.billable.vcpuHours, stored.cost]).toEqual([1, 0, 0]);
});

test("a request is charged while the sandbox rests, and what it really uses when it bursts", async ({
  server,
}) => {
  const team = await newTeam(server);
  const metadata = (kind) => ({ kind, "glovebox.cpuRequest": "0.05", "glovebox.memoryRequestMB": "128" });
  const [resting, bursting] = [
    await team.create({ metadata: metadata("rests") }),
    await team.create({ metadata: metadata("bursts") }),
  ];
  await sh(bursting, python("import time\nwhile time.process_time() < 1: pass"));
  await Promise.all([resting.kill(), bursting.kill()]);

  const [bursts, rests] = (await team.usage("by=metadata.kind")).groups;

  expect([
    rests.metadata,
    rests.reserved.vcpuSeconds / rests.seconds,
    rests.reserved.memoryGibSeconds / rests.seconds,
  ]).toEqual(["rests", expect.closeTo(0.05), expect.closeTo(0.125)]);
  expect(rests.billable.vcpuHours * 3600).toBeCloseTo(rests.reserved.vcpuSeconds, 1);
  expect(bursts.billable.vcpuHours * 3600).toBeGreaterThanOrEqual(0.95);
  expect(bursts.billable.vcpuHours * 3600).toBeLessThanOrEqual(
    bursts.used.vcpuSeconds + bursts.reserved.vcpuSeconds,
  );
});

test("crashes of the server neither lose nor double anything, even what is used while it is down", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const team = await newTeam(server);
  const sandbox = await team.create({ cpuCount: 1, metadata: { user: "ada" } });
  await background(sandbox, "while :; do :; done");

  for (const isSettled of [false, true, false]) {
    if (isSettled) await team.usage();
    await server.crash();
    await sleep(700);
    await server.restart();
  }
  await sandbox.pause();
  const cpuSeconds = cpuSecondsOf(sandbox.sandboxId);
  await server.crash();
  await server.restart();
  await sandbox.kill();
  await server.crash();
  await server.restart();

  const { running, frozen } = await byState(team);
  expect([running.seconds, frozen.seconds]).toEqual(
    (await secondsBetween(team, "sandbox.created,sandbox.paused,sandbox.ended")).map(near),
  );
  expect([running.sandboxes, running.used.vcpuSeconds]).toEqual([1, expect.closeTo(cpuSeconds, 0)]);
  const { groups, total } = await team.usage("by=metadata.user");
  expect(groups).toEqual([{ ...total, metadata: "ada" }]);
});

test("a sandbox whose time ran out while the server was down is charged until then, and no longer", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const team = await newTeam(server);
  const sandbox = await team.create();
  await sandbox.setTimeout(2000);
  const { startedAt, endAt } = await sandbox.getInfo();

  await server.crash();
  await sleep(endAt - Date.now() + 1500);
  await server.restart();

  await becomes(server, sandbox, "timeout", team.apiKey);
  expect((await team.usage()).total.seconds).toEqual(near((endAt - startedAt) / 1000));
});

test("after a reboot, CPU is counted afresh and the time between is only storage", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0 });
  const team = await newTeam(server);
  const sandbox = await team.create({ metadata: PERSISTENT });
  await sh(sandbox, BURN);
  const before = (await team.usage()).total.used.vcpuSeconds;

  await reboot(server);
  await sh(sandbox, BURN);

  const { running, stored } = await byState(team);
  expect(running.used.vcpuSeconds).toBeCloseTo(before + cpuSecondsOf(sandbox.sandboxId), 0);
  expect([stored.seconds > 0, stored.reserved.vcpuSeconds]).toEqual([true, 0]);
});

test("volumes and snapshots are metered for as long as they are kept", async ({ server }) => {
  const team = await newTeam(server);
  const { volumeID } = await team.post("/volumes", { name: "data", sizeMB: 1024 });
  await (await Volume.connect(volumeID, team.sdk)).writeFile("/note", "text", { apiUrl: server.url });
  await expect.poll(async () => (await byState(team)).kept.used.storageGibSeconds).toBeGreaterThan(0);

  await team.call("DELETE", "/volumes/data");
  await sleep(1000);

  const { kept } = await byState(team);
  expect(kept.reserved.storageGibSeconds).toEqual(
    near((await secondsBetween(team, "volume.created,volume.deleted"))[0]),
  );
  expect(kept.used.storageGibSeconds).toBeLessThan(kept.reserved.storageGibSeconds / 10);
  const meters = () =>
    withDatabase(server, (database) =>
      database.prepare("SELECT 1 FROM meters WHERE id = ?").all([team.teamID]),
    );
  await expect.poll(meters).toEqual([]);
});

test("the CLI groups and prices usage as a table, JSON and CSV, and cost prices it elsewhere", async ({
  startServer,
}) => {
  const server = await startServer({
    pool: 0,
    flags: ["--price", "vcpu-hour=3600", "--price", "memory-gib-hour=7200"],
  });
  const [first, second] = [await newTeam(server), await newTeam(server)];
  const FORMULA = '=cmd|"calc",x';
  for (const [team, metadata] of [
    [first, { user: FORMULA }],
    [first, { user: "ada" }],
    [second, { user: "ada" }],
    [second, {}],
  ])
    await (await team.create({ cpuCount: 1, metadata })).kill();
  const usage = async (...flags) =>
    (await glovebox(server.home, ["usage", "--from", "2026-01-01", ...flags])).stdout;
  const counts = async (by) => {
    const { groups } = JSON.parse(await usage("--by", by, "--json"));
    return Object.fromEntries(groups.map((group) => [group[by.split(".")[0]], group.sandboxes]));
  };

  expect(await counts("team")).toEqual({ [first.name]: 2, [second.name]: 2 });
  expect(await counts("template")).toEqual({ base: 4 });
  expect(await counts("metadata.user")).toEqual({ [FORMULA]: 1, ada: 2, undefined: 1 });
  const { total, groups } = JSON.parse(await usage("--by", "day", "--json"));
  expect(groups[0].day).toBe((await first.events("type=sandbox.created"))[0].at.slice(0, 10));
  expect(total.cost).toBeCloseTo(2 * total.seconds, 6);
  expect(await usage("--team", first.name)).toMatch(
    new RegExp(`^TEAM .* COST\n${first.name} +2 .*\nTOTAL +2 .*\n$`),
  );
  const csv = await usage("--by", "Team,metadata.user", "--csv");
  expect(csv).toMatch(/^Team,metadata.user,sandboxes,seconds,reserved_vcpu_seconds,.*,cost,/);
  expect(csv).toContain(`${first.name},"'=cmd|""calc"",x",1,`);

  const cost = await glovebox(server.home, ["cost", "--from", "2026-01-01"]);
  expect(cost.stdout).toMatch(/4 sessions[^]*E2B +\$0\.0[^]*Your price list +\$/);
  for (const [flags, reason] of [
    [["--by", "user"], /metadata.KEY/],
    [["--from", "31/01/2026"], /from/],
    [["--to", "2020-01-01", "--from", "2020-02-01"], /Swap/],
  ])
    expect((await glovebox(server.home, ["usage", ...flags])).stderr).toMatch(reason);
});
