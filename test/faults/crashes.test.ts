/** Kills the server while every kind of change is under way, again and again. */
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect } from "vitest";
import { NO_STRAYS, removeWorkingCopies, rowsOf, strays, workingCopies } from "../layers/holdings.ts";
import { scaled } from "../support/deadlines.ts";
import { test } from "../support/fixtures.ts";
import { cgroupsNamed, loopDevicesNaming, mountsNaming, serverGroupOf } from "../support/host.ts";
import { LENGTH, sample } from "../support/seeds.ts";
import type { TestServer } from "../support/server.ts";
import { committedMemoryMB } from "./conditions.ts";
import { World } from "./world.ts";

/** The server dies some milliseconds after one of the jobs has begun one of its first steps. */
const CRASH_POINT = fc.record({ step: fc.nat(5), delayMs: fc.nat(40) });

type Job = (turn: number) => Generator<Promise<unknown>, void, any>;

/** Each job is repeated until the crash. It yields each call, and is given the result. */
async function jobsIn(world: World) {
  const boxes = await Promise.all(Array.from({ length: 5 }, () => world.create()));
  const [frozen, stored, photographed, forked, rolled] = boxes;
  await world.write(rolled, 0);
  const origin = await world.snapshot(rolled);
  const pausing = (box, to): Job =>
    function* (turn) {
      yield world.write(box, turn);
      yield world.pause(box, to);
      yield world.resume(box);
    };
  const jobs: Job[] = [
    function* create(turn) {
      const box = yield world.create(turn % 2 === 0 ? origin : undefined);
      yield world.write(box, turn);
      if (turn % 3 === 0) yield world.pause(box, "frozen");
      yield world.kill(box);
    },
    pausing(frozen, "frozen"),
    pausing(stored, "stored"),
    function* snapshot(turn) {
      yield world.write(photographed, turn);
      const newest = yield world.snapshot(photographed, turn % 2 === 0);
      for (const each of world.snapshots) if (each !== origin && each !== newest) yield world.delete(each);
    },
    function* fork(turn) {
      yield world.write(forked, turn);
      for (const copy of yield world.fork(forked)) yield world.kill(copy);
    },
    function* rollBack(turn) {
      yield world.write(rolled, turn);
      yield world.rollBack(rolled, origin);
    },
    function* volume(turn) {
      const newest = yield world.createVolume();
      for (const each of world.volumes) if (each !== newest) yield world.delete(each);
      const box = yield world.mount(newest);
      yield world.write(box, turn);
      yield world.kill(box);
    },
  ];
  return { jobs, boxes };
}

function census(server: TestServer, group: string) {
  const folders = server.sandboxFolders().toSorted();
  const inCgroups = cgroupsNamed(group).flatMap((path) => path.split(`${group}/`)[1]?.split("/")[0] ?? []);
  const filesOf = (id: string) => readdirSync(join(server.home.lanes, "container", id));
  return {
    folders,
    disks: folders.flatMap(filesOf).filter((name) => name.endsWith(".ext4")).length,
    cgroups: [...new Set(inCgroups)].toSorted(),
    rows: rowsOf(server, "sandboxes")
      .flatMap(({ id, state }) => (state === "ended" ? [] : [String(id)]))
      .toSorted(),
    loopDevices: loopDevicesNaming(basename(server.home.root)).length,
    mounts: mountsNaming(server.home.root),
    volumeDisks: readdirSync(server.home.volumes).filter((name) => name.includes(".ext4")).length,
    strays: strays(server),
  };
}

test(
  "after kill -9 at any point, all that was acknowledged is whole, and nothing has leaked",
  { timeout: scaled(300_000) * LENGTH },
  async ({ startServer }) => {
    const server = await startServer({ pool: 0 });
    const world = new World(server);
    const { jobs, boxes } = await jobsIn(world);
    const group = serverGroupOf(boxes[0].sandbox.sandboxId);
    const expectNoLeak = async () => {
      const ids = [...world.boxes].map(({ sandbox }) => sandbox.sandboxId).toSorted();
      await expect
        .poll(() => census(server, group))
        .toEqual({
          folders: ids,
          disks: ids.length,
          cgroups: ids,
          rows: ids,
          loopDevices: ids.length,
          mounts: [],
          volumeDisks: world.volumes.size,
          strays: NO_STRAYS,
        });
      expect(await committedMemoryMB(server)).toBe(512 * ids.length);
    };

    for (const [round, { step, delayMs }] of sample(CRASH_POINT, jobs.length).entries()) {
      let [isDown, crash] = [false, Promise.resolve()];
      const crashSoon = async () => {
        await sleep(delayMs);
        isDown = true;
        await server.crash();
      };
      const repeat = async (job: Job, index: number) => {
        for (let [turn, begun] = [round, 0]; ; turn++) {
          const calls = job(turn);
          for (let call = calls.next(); !call.done; call = calls.next(await call.value))
            if (index === round % jobs.length && begun++ === step + 1) crash = crashSoon();
        }
      };
      const untilDown = (job: Job, index: number) =>
        repeat(job, index).catch((error: unknown) => {
          if (!isDown) throw error;
        });
      await Promise.all(jobs.map(untilDown));
      await crash;

      await server.restart();

      await world.verify();
      for (const box of world.boxes) if (!boxes.includes(box)) await world.kill(box);
      await expectNoLeak();
    }

    // Uploads that the crashes cut short are finished, and right.
    for (const box of world.boxes) await world.kill(box);
    const isAllDurable = async () =>
      (await server.api("GET", "/snapshots")).body.every(({ durable }) => durable);
    await expect.poll(isAllDurable).toBe(true);
    for (const { id } of world.snapshots) removeWorkingCopies(server, id);
    await world.verify();
    for (const kept of [...world.snapshots, ...world.volumes]) await world.delete(kept);
    await expectNoLeak();
    expect(workingCopies(server)).toEqual([]);
    expect(server.log()).not.toContain('"level":50');
  },
);
