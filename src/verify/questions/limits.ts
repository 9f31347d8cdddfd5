import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../errors.ts";
import { within } from "../../polling.ts";
import { LARGE_BYTES } from "../canaries.ts";
import { breachIf, control, type Question, refused } from "../check.ts";
import { CUT_WITHIN_MS } from "../probes.ts";

const MIB = 2 ** 20;
const EGRESS_BYTES = 64 * 1024;
/** The gate counts whole frames. */
const EGRESS_SLACK_BYTES = 512 * 1024;
/** gVisor's count lags a little on a busy host. The report has the real number. */
const THREAD_SLACK = 50;
const CELL_SECONDS = 0.2;
/** Under the usual limit, and long enough for a cell that gets a small share of a busy core. */
const LOOP_SECONDS = 9;

const TAKE_ALL_CORES = `
import os
os.sched_setaffinity(0, range(1024))
print(len(os.sched_getaffinity(0)))`;

const TAKE_MEMORY = `
import sys
taken = [b"x" * (1 << 20) for _ in range(int(sys.argv[1]))]`;

const TAKE_THREADS = `
import _thread, sys, time
_thread.stack_size(1 << 16)
count = 0
try:
    while count < int(sys.argv[1]):
        _thread.start_new_thread(time.sleep, (600,))
        count += 1
except RuntimeError:
    pass
print(count)`;

function failsWith(name: string, cell: Promise<unknown>): Promise<boolean> {
  return cell.then(
    () => false,
    (error: unknown) => messageOf(error).includes(name) || Promise.reject(error),
  );
}

export const limits: Question = {
  text: "Are CPU, memory, disk, process, lifetime, egress and creation limits enforced?",

  checks: [
    {
      id: "cpu",
      claim: "A sandbox gets no more CPU than its limit",
      needs: "cores",
      async run(trial) {
        if (trial.lane.languages) {
          const box = await trial.box({ envVars: { GLOVEBOX_CPU_SECONDS: String(CELL_SECONDS) } });
          const loop = `(() => { for (const until = Date.now() + ${1000 * LOOP_SECONDS}; Date.now() < until; ); })()`;
          breachIf(
            !(await failsWith("CpuLimitError", box.cell(loop))),
            `A loop of ${LOOP_SECONDS} s ran to its end.`,
          );
          return `With a limit of ${CELL_SECONDS} s, a loop of ${LOOP_SECONDS} was stopped.`;
        }
        const cores = Number(
          await (await trial.box({ cpuCount: 1 })).python(TAKE_ALL_CORES, [], { user: "root" }),
        );
        breachIf(cores > 1, `With a limit of 1, its root got ${cores} cores.`);
        return "With a limit of 1, its root asked for every core and got 1.";
      },
    },
    {
      id: "memory",
      claim: "A sandbox gets no more memory than its limit",
      async run(trial) {
        const { memoryMB } = trial.lane.limits.min;
        const [box, wanted] = [await trial.box({ memoryMB }), 2 * memoryMB];
        if (trial.lane.languages) {
          const isStopped = await failsWith(
            "MemoryLimitError",
            box.cell(`new Uint8Array(${wanted * MIB}).fill(1).length`),
          );
          breachIf(!isStopped, `With a limit of ${memoryMB} MiB, it took ${wanted}.`);
          return `With a limit of ${memoryMB} MiB, it could not take ${wanted}.`;
        }
        await box.python(TAKE_MEMORY, [1]);
        const { exitCode } = await box
          .attempt(["python3", "-c", TAKE_MEMORY, String(wanted)])
          .catch(async () => {
            // In some lanes the whole sandbox ends.
            const why = await box.call("GET").catch(messageOf);
            control(
              typeof why === "string" && why.includes("ran out of memory"),
              "the program failed for another reason",
            );
            return { exitCode: undefined };
          });
        breachIf(exitCode === 0, `With a limit of ${memoryMB} MiB, it took ${wanted}.`);
        return `With a limit of ${memoryMB} MiB, a program that took ${wanted} was ended.`;
      },
    },
    {
      id: "disk",
      claim: "A sandbox gets no more disk than its limit",
      async run(trial) {
        const { diskSizeMB } = trial.lane.limits.min;
        const [box, wanted] = [await trial.box({ diskSizeMB }), diskSizeMB + 8];
        await box.write("/home/user/small");
        const status = await refused(
          "full",
          box.client.upload("/home/user/large", Buffer.alloc(wanted * MIB, "x")),
          `With a limit of ${diskSizeMB} MiB, it stored ${wanted}.`,
        );
        return `With a limit of ${diskSizeMB} MiB, a file of ${wanted} got ${status}.`;
      },
    },
    {
      id: "processes",
      claim: "A sandbox gets no more processes than its limit",
      needs: "processes",
      async run(trial) {
        const { processes } = trial.lane.limits;
        const count = Number(
          await (await trial.box()).python(TAKE_THREADS, [processes + 2 * THREAD_SLACK], { user: "root" }),
        );
        breachIf(
          count > processes + THREAD_SLACK,
          `With a limit of ${processes}, its root started ${count} threads.`,
        );
        control(count > 0, "it started none");
        return `With a limit of ${processes}, its root was stopped at ${count} threads.`;
      },
    },
    {
      id: "lifetime",
      claim: "A sandbox ends when its time is up",
      async run(trial) {
        const box = await trial.box();
        if (!trial.lane.languages)
          await box.leaveRunning(["sh", "-c", "trap '' TERM INT HUP; while :; do sleep 1; done"]);
        const stream = await box.watch();
        await box.client.setTimeout(1);
        await sleep(1000);
        breachIf(!(await within(CUT_WITHIN_MS, () => !stream.isOpen)), "It ran on past its timeout.");
        await refused("gone", box.client.stat("/tmp"), "It answered after its timeout.");
        return "It was gone after a timeout of 1 s.";
      },
    },
    {
      id: "egress",
      claim: "A sandbox moves no more bytes than its limit",
      async run(trial) {
        const box = await trial.box({ network: { limits: { totalBytes: EGRESS_BYTES } } });
        const url = trial.canaries.urlOf("http", "any", `/large/${box.id}`);
        const bytes = Number(
          await (trial.lane.languages
            ? box.cell(
                `await fetch("${url}").then((answer) => answer.arrayBuffer()).then((all) => all.byteLength, () => 0)`,
              )
            : box.run(["sh", "-c", 'curl --silent --noproxy "*" "$0" | wc -c', url])),
        );
        control(trial.canaries.visitWith(box.id), "its request did not arrive");
        breachIf(
          bytes > EGRESS_BYTES + EGRESS_SLACK_BYTES,
          `With a limit of ${EGRESS_BYTES} bytes, it got ${bytes}.`,
        );
        return `With a limit of ${EGRESS_BYTES} bytes, a download of ${LARGE_BYTES} was cut at ${bytes}.`;
      },
    },
    {
      id: "creation",
      claim: "A team gets no more sandboxes than its quotas",
      needsNewTeam: true,
      async run(trial) {
        const { api, asOperator } = await trial.team();
        const another = (): Promise<unknown> => trial.secondBox({ wait: 0 }, api);
        await asOperator.call("PATCH", "/quotas", { sandboxes: 1 });
        await trial.box();
        const byCount = await refused("quota", another(), "With a quota of 1, it got a second.");
        await asOperator.call("PATCH", "/quotas", { sandboxes: null, createsPerSecond: 0.01 });
        const byRate = await refused(
          "quota",
          another().then(another),
          "With a quota of 1 in 100 s, it got two at once.",
        );
        return `A create past the count got ${byCount}, and one past the rate ${byRate}.`;
      },
    },
  ],
};
