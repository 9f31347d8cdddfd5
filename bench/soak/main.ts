/** `npm run soak`. Its status is 1 if anything was lost, does not add up, or has leaked. */
import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { figure, median } from "../../src/bench/statistics.ts";
import { count, positiveInteger, positiveNumber } from "../../src/cli/flags.ts";
import { untilInterrupted } from "../../src/cli/interruption.ts";
import { messageOf } from "../../src/errors.ts";
import { DEFAULT_OPTIONS } from "../../src/options.ts";
import { Network } from "../../test/network/harness/network.ts";
import { until } from "../../test/support/deadlines.ts";
import { serverGroupOf } from "../../test/support/host.ts";
import { Glovebox } from "../glovebox.ts";
import { accountOf } from "./accounts.ts";
import { Caller, Crashes } from "./caller.ts";
import { type Census, censusOf, growthsOf } from "./census.ts";
import { keep, keepBelongings } from "./keepers.ts";
import { recoverWith } from "./recovery.ts";
import { STORIES } from "./stories.ts";

const TEAMS = ["red", "green", "blue"];
/** The rest has no crash, so that what one server leaks can add up. */
const CRASHING_SHARE = 2 / 3;
/** An engine stays for a minute after its last isolate. */
const SETTLE_MS = 120_000;
/** For V8 to collect, and the server to give back what that frees. */
const REST_MS = 30_000;
const MAX_SHOWN = 30;
const MIX = Object.entries(STORIES).flatMap(([name, [weight]]) => Array<string>(weight).fill(name));

interface Flags {
  minutes: number;
  seed: number;
  clients: number;
  crashEvery: number;
  live: number;
}

/** The same seed and place give the same number, from 0 to 1. */
function draw(seed: number, ...place: (string | number)[]): number {
  return hash("sha256", [seed, ...place].join(), "buffer").readUInt32BE() / 2 ** 32;
}

async function load(callers: Caller[], site: string, flags: Flags, signal: AbortSignal): Promise<string[]> {
  const [{ minutes, seed, clients, crashEvery }, { crashes }] = [flags, callers[0]!];
  const [startedAt, durationMs] = [performance.now(), 60_000 * minutes];
  const goesOn = (): boolean => !signal.aborted && performance.now() - startedAt < durationMs;
  const [problems, told] = [[] as string[], new Map<string, number>()];
  const complain =
    (what: string) =>
    (error: unknown): void => {
      problems.push(`${what}: ${messageOf(error)}`);
      if (problems.length <= MAX_SHOWN) console.error(problems.at(-1));
    };

  const client = async (number: number): Promise<void> => {
    for (let turn = 0; goesOn(); turn++) {
      const pick = <T>(items: T[], what: string): T =>
        items[Math.floor(draw(seed, number, turn, what) * items.length)]!;
      const [name, mark] = [pick(MIX, "story"), `m${number}-${turn}`];
      const scene = { caller: pick(callers, "team"), site, mark, chance: draw(seed, mark) };
      await STORIES[name]![1](scene).catch(complain(`${name} ${mark}`));
      told.set(name, (told.get(name) ?? 0) + 1);
    }
  };
  const crash = async (): Promise<void> => {
    for (let turn = 0; ; turn++) {
      const waitMs = 1000 * crashEvery * (0.5 + draw(seed, "crash", turn));
      if (performance.now() + waitMs - startedAt > CRASHING_SHARE * durationMs) return;
      if (!(await sleep(waitMs, true, { signal }).catch(() => false))) return;
      await crashes.cause();
    }
  };
  const sandboxCount = (): number => callers.reduce((sum, { created }) => sum + created.size, 0);
  const progress = setInterval(() => {
    console.log(
      `${sandboxCount()} sandboxes, ${crashes.recoveriesMs.length} crashes, ${problems.length} problems`,
    );
  }, 60_000);
  await Promise.all([
    crash(),
    ...callers.map((caller) => keep(caller, goesOn).catch(complain("a lasting sandbox"))),
    ...callers.map((caller) => keepBelongings(caller, goesOn).catch(complain("what a team keeps"))),
    ...Array.from({ length: clients }, (_, number) => client(number)),
  ]).finally(() => clearInterval(progress));
  signal.throwIfAborted();
  console.log(
    `${sandboxCount()} sandboxes. Stories: ${[...told].map(([name, times]) => `${name} ${times}`).join(", ")}.`,
  );
  return problems;
}

async function soak(flags: Flags, signal: AbortSignal): Promise<number> {
  await using network = await Network.create();
  const site = await network.site();
  await using glovebox = await Glovebox.startIn(network, { pool: DEFAULT_OPTIONS.pool });
  const { server } = glovebox;
  const crashes = new Crashes(server);
  const callerFor = async (name: string): Promise<Caller> =>
    new Caller(crashes, name, await server.addTeam(name));
  const own = new Caller(crashes, "default", server.connection.apiKey);
  const first = await own.create();
  const group = serverGroupOf(first.id);
  await own.kill(first);
  await glovebox.settle();
  await sleep(REST_MS);
  const before = censusOf(server, group);

  const callers = await Promise.all(TEAMS.map(callerFor));
  const problems = await load(callers, site.name, flags, signal);
  const { recoveriesMs } = crashes;
  if (recoveriesMs.length > 0)
    console.log(
      `${recoveriesMs.length} crashes. The median recovery took ${figure(median(recoveriesMs))} ms.`,
    );
  for (const caller of callers) {
    // A fork that a crash left unanswered may have been made.
    const unclaimed = await caller.api.list<{ sandboxID: string }>("/v2/sandboxes");
    for (const { sandboxID: id } of unclaimed) {
      if (caller.created.has(id)) problems.push(`${id} was killed, and is there.`);
      await caller.kill({ id });
    }
    for (const path of ["/secrets", "/volumes", "/templates"])
      if ((await caller.api.list(path)).length > 0) problems.push(`${caller.name} still has ${path}.`);
    const { sandboxes, meteredSeconds, ledgerSeconds, problems: found } = await accountOf(caller);
    console.log(
      `${caller.name}: ${sandboxes} sandboxes ran for ${figure(meteredSeconds)} s by the meters, and ${figure(ledgerSeconds)} s by the ledger.`,
    );
    problems.push(...found);
    await server.control("DELETE", `/teams/${caller.name}`);
  }

  await sleep(REST_MS);
  let after = before;
  const isAtRest = async (): Promise<boolean> => {
    await sleep(1000);
    return growthsOf(before, (after = censusOf(server, group))).length === 0;
  };
  await until("the server to come to rest", isAtRest, SETTLE_MS).catch(() =>
    problems.push(...growthsOf(before, after)),
  );
  for (const name of Object.keys(before) as (keyof Census)[])
    console.log(`${name}: ${figure(before[name])} before, ${figure(after[name])} after`);

  if (flags.live > 0) {
    const { firstMs, allMs } = await recoverWith(flags.live, own, signal);
    console.log(
      `With ${flags.live} live, the first ran a command ${figure(firstMs)} ms after the crash, and all had after ${figure(allMs)} ms.`,
    );
  }
  problems.push(
    ...(server.log().match(/^.*"level":[56]0.*$/gm) ?? []).map((line) => `The server logged: ${line}`),
  );
  console.log(
    problems.length > 0
      ? [`${problems.length} problems:`, ...problems.slice(0, MAX_SHOWN)].join("\n")
      : "No problem.",
  );
  return Number(problems.length > 0);
}

const flags = new Command("npm run soak --")
  .option("--minutes <count>", "how long", positiveNumber, 30)
  .option("--seed <number>", "decides what each client does, and when the server dies", count, 1)
  .option("--clients <count>", "how many work at once", positiveInteger, 6)
  .option("--crash-every <seconds>", "the mean time between kills of the server", positiveNumber, 30)
  .option("--live <count>", "afterwards, time a recovery with this many sandboxes", count, 1000)
  .parse()
  .opts<Flags>();

process.exit(await untilInterrupted((signal) => soak(flags, signal)));
