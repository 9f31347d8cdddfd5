import { AuthenticationError, CommandExitError, InvalidArgumentError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { endOf, take, textOf } from "../support/envd.ts";
import { envdOf } from "../support/fixtures.ts";
import { attempt, background, countProcesses, failureOf, sh, waitFor } from "../support/shell.ts";

test("stdout and stderr arrive apart", async ({ sandbox }) => {
  const result = await sandbox.commands.run("echo out; echo err >&2");

  expect(result).toEqual({ exitCode: 0, error: undefined, stdout: "out\n", stderr: "err\n" });
});

test("a failing command throws with its code and output", async ({ sandbox }) => {
  const error = await failureOf(sandbox.commands.run("echo out; echo err >&2; exit 3"));

  expect(error).toBeInstanceOf(CommandExitError);
  expect(error).toMatchObject({ exitCode: 3, message: "exit status 3", stdout: "out\n", stderr: "err\n" });
});

test("a command that a signal ends names the signal", async ({ sandbox }) => {
  expect(await attempt(sandbox, "kill -KILL $$")).toMatchObject({ exitCode: -1, error: "signal: killed" });
  expect(await attempt(sandbox, "kill -TERM $$")).toMatchObject({
    exitCode: -1,
    error: "signal: terminated",
  });
});

test("output arrives while the command still runs", async ({ sandbox }) => {
  const command = await background(sandbox, `echo first; ${waitFor("go")}; echo second`);

  await expect.poll(() => command.stdout).toBe("first\n");
  await sandbox.files.write("go", "");

  expect((await command.wait()).stdout).toBe("first\nsecond\n");
});

test("commands run as `user` in its home, unless told otherwise", async ({ sandbox }) => {
  const identity = "echo $(id -un) $USER $LOGNAME $HOME $PWD";

  expect(await sh(sandbox, identity)).toBe("user user user /home/user /home/user");
  expect(await sh(sandbox, identity, { user: "root" })).toBe("root root root /root /root");
  expect(await sh(sandbox, identity, { cwd: "/etc" })).toBe("user user user /home/user /etc");
});

test("a relative cwd is under the user's home", async ({ sandbox }) => {
  await sandbox.files.makeDir("project");

  expect(await sh(sandbox, "pwd", { cwd: "project" })).toBe("/home/user/project");
  expect(await sh(sandbox, "pwd", { cwd: "~/project" })).toBe("/home/user/project");
});

test("a user who was added later runs with all of their groups", async ({ sandbox }) => {
  await sh(sandbox, "groupadd crew && useradd -m -G crew ada", { user: "root" });

  expect(await sh(sandbox, "echo $(id -Gn) $PWD", { user: "ada" })).toBe("ada crew /home/ada");
});

test("an unknown user or a missing cwd is named in the error", async ({ sandbox }) => {
  const user = await failureOf(sandbox.commands.run("true", { user: "nemo" }));
  const cwd = await failureOf(sandbox.commands.run("true", { cwd: "/no/such/folder" }));

  expect(user).toBeInstanceOf(AuthenticationError);
  expect(user.message).toContain("nemo");
  expect(cwd).toBeInstanceOf(InvalidArgumentError);
  expect(cwd.message).toContain("/no/such/folder");
});

test("a command's variables override the sandbox's, for that command only", async ({ server, create }) => {
  const sandbox = await create({ envs: { A: "sandbox", B: "sandbox" } });

  expect(await sh(sandbox, "echo $A $B $C", { envs: { B: "command", C: "x=y" } })).toBe(
    "sandbox command x=y",
  );
  expect(await sh(sandbox, "echo $A $B $C")).toBe("sandbox sandbox");
  expect((await envdOf(server, sandbox).http("GET", "/envs")).body).toMatchObject({
    A: "sandbox",
    B: "sandbox",
    E2B_SANDBOX_ID: sandbox.sandboxId,
  });
});

test("a NUL byte cannot smuggle in another argument or variable", async ({ sandbox }) => {
  await expect(sh(sandbox, "echo a\0b")).rejects.toThrow(InvalidArgumentError);
  await expect(sh(sandbox, "true", { envs: { A: "a\0B=b" } })).rejects.toThrow(InvalidArgumentError);
});

test("a command line of 100 kB runs, and one that Linux cannot take is an error", async ({ sandbox }) => {
  expect(await sh(sandbox, `printf %s ${"a".repeat(100_000)} | wc -c`)).toBe("100000");

  await expect(sh(sandbox, `echo ${"a".repeat(3_000_000)}`)).rejects.toThrow(/too (long|large)/i);
  expect(await sh(sandbox, "echo alive")).toBe("alive");
});

test("the pid is the one seen inside, and list shows what is running", async ({ sandbox }) => {
  const script = "echo $$; sleep 600";
  const command = await background(sandbox, script, { cwd: "/tmp", envs: { A: "1" } });

  await expect.poll(() => command.stdout).toBe(`${command.pid}\n`);
  expect(await sandbox.commands.list()).toEqual([
    { pid: command.pid, cmd: "/bin/bash", args: ["-l", "-c", script], envs: { A: "1" }, cwd: "/tmp" },
  ]);

  await command.kill();
  await expect.poll(() => sandbox.commands.list()).toEqual([]);
});

test("a command returns when its shell exits, and the child can still write", async ({ sandbox }) => {
  const child = `${waitFor("go")}; head -c 3M /dev/zero && echo late >&2 && touch wrote && exec sleep 600`;

  expect(await sh(sandbox, `(${child}) & echo STARTED`)).toBe("STARTED");

  await sandbox.files.write("go", "");
  await expect.poll(() => sandbox.files.exists("wrote")).toBe(true);
  await expect.poll(() => countProcesses(sandbox, "sleep 600")).toBe(1);
});

test("a command that leaves a child behind still gives all of its own output", async ({ sandbox }) => {
  const { stdout } = await sandbox.commands.run("sleep 600 & head -c 3000000 /dev/zero | tr '\\0' x");

  expect(stdout).toHaveLength(3_000_000);
});

test("orphans are reaped", async ({ sandbox }) => {
  await sh(sandbox, "for i in $(seq 20); do (true &); done");

  await expect.poll(() => sh(sandbox, "ps -e -o stat=")).not.toContain("Z");
});

test("a command starts with no signal blocked or ignored", async ({ envd }) => {
  const process = { cmd: "/usr/bin/env", args: ["--list-signal-handling", "echo", "listed"] };

  const messages = await take(await envd.stream("process.Process/Start", { process }));

  expect([textOf(messages), textOf(messages, "stderr")]).toEqual(["listed\n", ""]);
});

test("a program is found on the PATH, and a missing one is named in the error", async ({ envd }) => {
  const start = async (process) => take(await envd.stream("process.Process/Start", { process }));

  const found = await start({ cmd: "echo", args: ["a b", "$HOME"] });
  expect(textOf(found)).toBe("a b $HOME\n");
  expect(endOf(found)).toMatchObject({ exited: true });

  expect((await start({ cmd: "/no/such/program" })).at(-1).trailer.error.message).toContain(
    "/no/such/program",
  );
});

test("fifty commands at once each get their own output", async ({ sandbox }) => {
  const names = Array.from({ length: 50 }, (_, index) => `command-${index}`);

  expect(await Promise.all(names.map((name) => sh(sandbox, `echo ${name}`)))).toEqual(names);
});
