import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { createOn, runtime } from "../support/fixtures.ts";
import { attempt, sh } from "../support/shell.ts";

// The behaviour suite runs under the default runtime. These are the parts of it that a runtime could change.

test("files, sudo, owners, extended attributes and terminals work", async ({ sandbox }) => {
  let screen = "";
  await sandbox.files.write("a", "hello", { metadata: { key: "value" } });
  await sh(sandbox, "sudo chown 1234:5678 a");
  const onData = (data) => void (screen += Buffer.from(data).toString());
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData });

  await sandbox.pty.sendInput(terminal.pid, Buffer.from("echo $(cat a) $(stat -c %u:%g a /etc); exit\n"));
  await terminal.wait();

  expect(screen).toContain("hello 1234:5678 0:0");
  expect(await sandbox.files.getInfo("a")).toMatchObject({ metadata: { key: "value" } });
});

test("CPU, memory and disk limits hold", async ({ create }) => {
  const sandbox = await create({ cpuCount: 1, memoryMB: 128, diskSizeMB: 64 });

  expect(await sh(sandbox, "nproc")).toBe("1");
  expect((await attempt(sandbox, `python3 -c 'b"x" * (1 << 30)'`)).error).toMatch(/out of memory/i);
  expect((await attempt(sandbox, "head -c 200M /dev/zero > filler")).stderr).toContain("No space left");
});

test.for(["mkfifo /etc/group", "ln -s /dev/ptmx /etc/group"])(
  "a root with `%s` cannot hold up a boot",
  async (command, { sandbox }) => {
    await sh(sandbox, `rm /etc/group && ${command}`, { user: "root" });
    await sandbox.pause({ keepMemory: false });

    const outcome = await sandbox.connect().then(
      () => "booted",
      (error) => error.message,
    );

    expect(outcome).toMatch(runtime === "runc" ? "its /etc/group is not a regular file" : "booted");
  },
);

test("a sandbox outlives the server", async ({ startServer }) => {
  const server = await startServer();
  const sandbox = await createOn(server);
  const pid = await sh(sandbox, "sleep 600 & echo $!");

  await server.crash();
  await server.restart();

  expect(await sh(sandbox, `ps -o args= -p ${pid}`)).toBe("sleep 600");
});
