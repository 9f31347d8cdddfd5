import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { endReasonOf, needs } from "../support/fixtures.ts";
import { cpuSecondsOf } from "../support/host.ts";
import { attempt, background, python, resultOf, sh, waitFor } from "../support/shell.ts";
import { COUNT_FORKS, expectToWork, roomForProcesses, slackOf } from "./probes.ts";

test("a command that runs out of memory dies alone, and is told why", async ({ sandbox, traits, skip }) => {
  needs(traits.outOfMemoryKills === "command", "the death of one command", skip);
  const bystander = await background(sandbox, "sleep 600");

  const result = await attempt(sandbox, `python3 -c 'b"x" * (2 << 30)'`);

  expect(result.exitCode).not.toBe(0);
  expect(result.error).toMatch(/out of memory/i);
  expect(result.stderr).toMatch(/out of memory/i);
  expect(await sandbox.commands.list()).toMatchObject([{ pid: bystander.pid }]);
  await expectToWork(sandbox);
});

test("where it is the sandbox that dies, its record says why", async ({ server, create, traits, skip }) => {
  needs(traits.outOfMemoryKills === "sandbox", "the death of the whole sandbox", skip);
  const [sandbox, neighbour] = await Promise.all([create({ memoryMB: 128 }), create()]);

  await expect(sh(sandbox, `python3 -c 'b"x" * (1 << 30)'`)).rejects.toThrow();

  await expect.poll(() => endReasonOf(server, sandbox.sandboxId)).toBe("out_of_memory");
  await expectToWork(neighbour);
});

test("the reason is given when a script's child runs out, and not for a later kill", async ({
  create,
  traits,
  skip,
}) => {
  needs(traits.outOfMemoryKills === "command", "the death of one command", skip);
  const sandbox = await create({ memoryMB: 128 });

  const script = await attempt(sandbox, `python3 -c 'b"x" * (1 << 30)' || exit $?`);
  expect(script).toMatchObject({ exitCode: 137, error: expect.stringMatching(/out of memory/i) });

  expect(await attempt(sandbox, "kill -KILL $$")).toMatchObject({ error: "signal: killed", stderr: "" });
});

test("many small processes of root's that exhaust memory do not end the sandbox", async ({
  create,
  traits,
  skip,
}) => {
  needs(traits.outOfMemoryKills === "command", "the death of one command", skip);
  const sandbox = await create({ memoryMB: 128 });
  const swarm = `for i in $(seq 100); do perl -e '$x = "x" x (2 << 20); sleep 600' & done; wait -n`;

  expect((await attempt(sandbox, swarm, { user: "root" })).exitCode).not.toBe(0);

  await expect.poll(async () => (await attempt(sandbox, "pkill perl", { user: "root" })).exitCode).toBe(1);
  await expectToWork(sandbox);
});

test("root cannot have more than 1024 processes", async ({ create, traits }) => {
  const sandbox = await create(roomForProcesses(traits));
  const forks = Number(await sh(sandbox, COUNT_FORKS, { user: "root" }));

  expect(forks).toBeGreaterThan(900);
  expect(forks).toBeLessThan(1024 + slackOf(traits));
});

test("the limit is the sandbox's, so a second command gets no processes of its own", async ({
  create,
  traits,
}) => {
  const sandbox = await create(roomForProcesses(traits));
  const hoard = `$| = 1; for (1 .. 2000) { fork // last or sleep 600 and exit } print "full"; sleep 600`;
  const hoarder = await background(sandbox, `exec perl -e '${hoard}'`);
  await expect.poll(() => hoarder.stdout).toBe("full");

  expect(Number(await sh(sandbox, `exec ${COUNT_FORKS}`))).toBeLessThan(1 + slackOf(traits));

  await hoarder.kill();
  await expect.poll(() => sh(sandbox, "echo again | cat")).toBe("again");
});

test("busy processes share the sandbox's one CPU, even if they ask for more", async ({ create }) => {
  const sandbox = await create({ cpuCount: 1 });
  const program = `
import os, time
start = time.monotonic()
for _ in range(4):
    if os.fork() == 0:
        os.sched_setaffinity(0, range(os.cpu_count()))
        while time.monotonic() - start < 2: pass
        os._exit(0)
for _ in range(4): os.wait()`;
  const [startedAt, usedBefore] = [performance.now(), cpuSecondsOf(sandbox.sandboxId)];

  await sh(sandbox, python(program), { user: "root" });

  const cores = (cpuSecondsOf(sandbox.sandboxId) - usedBefore) / ((performance.now() - startedAt) / 1000);
  expect(cores).toSatisfy((share: number) => share > 0 && share < 1.2);
  expect(await sh(sandbox, "nproc")).toBe("1");
});

test.for(["/home/user", "/tmp", "/usr"])(
  "filling %s stops at the disk's size",
  async (folder, { create }) => {
    const [sandbox, neighbour] = await Promise.all([create({ diskSizeMB: 64 }), create()]);

    const { stderr } = await attempt(sandbox, `head -c 200M /dev/zero > ${folder}/filler`, { user: "root" });

    expect(stderr).toContain("No space left on device");
    expect(Number(await sh(sandbox, `stat -c %s ${folder}/filler`)) / 2 ** 20).toBeLessThanOrEqual(64);
    await expectToWork(neighbour);
    await sh(sandbox, `rm ${folder}/filler`, { user: "root" });
    await expectToWork(sandbox);
  },
);

test("/dev/shm holds 64 MiB", async ({ sandbox }) => {
  const { stderr } = await attempt(sandbox, "head -c 200M /dev/zero > /dev/shm/filler");

  expect(stderr).toContain("No space left on device");
  expect(await sandbox.files.getInfo("/dev/shm/filler")).toMatchObject({ size: 64 * 2 ** 20 });
});

test("the smallest sandbox still works with every tmpfs full", async ({ create }) => {
  const sandbox = await create({ memoryMB: 128 });
  const fill =
    "for folder in $(findmnt -nl -t tmpfs -O rw -o TARGET); do cat /dev/zero > $folder/filler; done";

  const { stderr } = await attempt(sandbox, fill, { user: "root" });

  expect(stderr).toContain("No space left on device");
  await expectToWork(sandbox);
});

test("a command that fails while another runs out of memory keeps its own stderr", async ({
  create,
  traits,
  skip,
}) => {
  needs(traits.outOfMemoryKills === "command", "the death of one command", skip);
  const sandbox = await create({ memoryMB: 128 });
  const bystander = await background(sandbox, `${waitFor("finish")}; exit 3`);

  await attempt(sandbox, `python3 -c 'b"x" * (1 << 30)'`);
  await sandbox.files.write("finish", "");

  expect(await resultOf(bystander.wait())).toMatchObject({ exitCode: 3, stderr: "" });
});
