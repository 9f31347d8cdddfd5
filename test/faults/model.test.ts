/** Random calls at once on one sandbox. Whatever happens must be what some order of them would give. */
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect } from "vitest";
import { snapshotOf } from "../layers/fixtures.ts";
import { NO_STRAYS, strays } from "../layers/holdings.ts";
import { scaled } from "../support/deadlines.ts";
import { createOn, test } from "../support/fixtures.ts";
import { LENGTH, SEED } from "../support/seeds.ts";
import { committedMemoryMB, type State, stateOf, stateOnHost } from "./conditions.ts";

type Outcome = [status: number, next?: State];

interface Call {
  request: [method: string, path: string, json?: object];
  running: Outcome;
  frozen: Outcome;
  stored: Outcome;
}

const whileRunning = (status: number) =>
  ({ running: [status], frozen: [409], stored: [409] }) as Omit<Call, "request">;
const always = (...outcome: Outcome) => ({ running: outcome, frozen: outcome, stored: outcome });

/** The state machine, as the docs tell it. An ended sandbox answers 404 to all. */
const CALLS = {
  freeze: { request: ["POST", "/pause", {}], running: [204, "frozen"], frozen: [409], stored: [409] },
  store: { request: ["POST", "/pause", { memory: false }], ...always(204, "stored"), stored: [409] },
  connect: { request: ["POST", "/connect", { timeout: 9000 }], ...always(201, "running"), running: [200] },
  resume: { request: ["POST", "/resume", { timeout: 9000 }], ...always(201, "running"), running: [409] },
  reboot: {
    request: ["POST", "/connect", { timeout: 9000, memory: false }],
    ...always(201, "running"),
    running: [200],
  },
  setTimeout: { request: ["POST", "/timeout", { timeout: 9000 }], ...whileRunning(204) },
  resize: { request: ["PATCH", "/resources", { memoryMB: 384 }], ...whileRunning(200) },
  fork: { request: ["POST", "/fork", {}], ...whileRunning(201) },
  snapshot: { request: ["POST", "/snapshots", {}], ...always(201) },
  diff: { request: ["GET", "/diff"], ...always(200) },
  rollBack: { request: ["POST", "/rollback", { snapshotID: "origin" }], ...always(200, "running") },
  kill: { request: ["DELETE", ""], ...always(204, "ended") },
} satisfies Record<string, Call>;

type Name = keyof typeof CALLS;

/** The states in which each event may be recorded, and the state that it leads to. */
const EVENTS: Record<string, [from: string, to?: State]> = {
  created: ["new", "running"],
  "paused memory": ["running", "frozen"],
  "paused files": ["running frozen", "stored"],
  resumed: ["frozen stored", "running"],
  rolled_back: ["stored", "running"],
  timeout_set: ["running"],
  resized: ["running"],
  forked: ["running"],
  snapshot_taken: ["running frozen stored"],
  ended: ["running frozen stored", "ended"],
};

interface Answer {
  name: Name;
  status: number;
  sentAt: number;
  answeredAt: number;
}

/** Every state that an order can end in, if it gives these answers and puts no call before one that was already answered. */
function explanations(state: State, answers: Answer[]): State[] {
  if (answers.length === 0) return [state];
  return answers.flatMap((first) => {
    const rest = answers.filter((other) => other !== first);
    const [status, next = state]: Outcome = state === "ended" ? [404] : CALLS[first.name][state];
    const fits = status === first.status && rest.every(({ answeredAt }) => answeredAt > first.sentAt);
    return fits ? explanations(next, rest) : [];
  });
}

function follow(events: { type: string; data: any }[]): string {
  let state = "new";
  for (const { type, data } of events.filter((event) => event.type.startsWith("sandbox."))) {
    const name = type.replace("sandbox.", "") + (type === "sandbox.paused" ? ` ${data.keeps}` : "");
    const [from, to = state] = EVENTS[name]!;
    expect(from.split(" "), `${name} in ${events.map((event) => event.type).join()}`).toContain(state);
    state = to;
  }
  return state;
}

test(
  "answers, events, the kernel and the capacity agree with the state machine",
  { timeout: scaled(180_000) * LENGTH },
  async ({ server }) => {
    const origin = await createOn(server);
    await origin.files.write("file", "kept");
    await snapshotOf(origin, "origin");
    await origin.kill();
    const call = fc.record({
      name: fc.constantFrom(...(Object.keys(CALLS) as Name[]), "freeze", "store", "connect"),
      delayMs: fc.constantFrom(0, 0, 2, 10, 30),
    });
    const bursts = fc.array(fc.array(call, { minLength: 3, maxLength: 5 }), { minLength: 4, maxLength: 4 });

    const property = fc.asyncProperty(bursts, async (plan) => {
      const sandbox = await createOn(server, { template: "origin" });
      const { sandboxId: id } = sandbox;
      let state: State = "running";
      for (const burst of plan) {
        const forks: string[] = [];
        const send = async ({ name, delayMs }): Promise<Answer> => {
          await sleep(delayMs);
          const [[method, path, json], sentAt] = [CALLS[name].request, performance.now()];
          const { status, body } = await server.api(method, `/sandboxes/${id}${path}`, { json });
          if (name === "fork" && status === 201) forks.push(body[0].sandbox.sandboxID);
          return { name, status, sentAt, answeredAt: performance.now() };
        };
        const answers = await Promise.all(burst.map(send));
        const before = state;
        state = await stateOf(server, id);

        expect(explanations(before, answers), `from ${before}: ${JSON.stringify(answers)}`).toContain(state);
        expect(follow((await server.api("GET", `/sandboxes/${id}/events`)).body)).toBe(state);
        await expect.poll(() => stateOnHost(server, id)).toBe(state);
        for (const fork of forks) expect((await server.api("DELETE", `/sandboxes/${fork}`)).status).toBe(204);
        const { memoryMB } = (await server.api("GET", `/sandboxes/${id}`)).body;
        expect(await committedMemoryMB(server)).toBe(
          state === "running" || state === "frozen" ? memoryMB : 0,
        );
        if (state === "running") expect(await sandbox.files.read("file")).toBe("kept");
        if (state === "ended") break;
      }
      await sandbox.kill();
    });
    // A race does not come again on demand, so there is no shrinking.
    await fc.assert(property, { seed: SEED, numRuns: 8 * LENGTH, endOnFailure: true, unbiased: true });

    await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
    expect(server.log()).not.toContain('"level":50');
  },
);
