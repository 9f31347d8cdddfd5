import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { hostPid, statusField } from "../support/host.ts";
import { attempt, background, python, sh } from "../support/shell.ts";

const asRoot = { user: "root" };

const DANGEROUS_CAPABILITIES = {
  DAC_READ_SEARCH: 2n,
  NET_ADMIN: 12n,
  SYS_MODULE: 16n,
  SYS_RAWIO: 17n,
  SYS_PTRACE: 19n,
  SYS_ADMIN: 21n,
  SYS_BOOT: 22n,
  SYS_RESOURCE: 24n,
  SYS_TIME: 25n,
  BPF: 39n,
};

// None of these needs a capability, and each would succeed or fail with another error if it reached the kernel.
const PROBE = String.raw`
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TRY(name, ...) { \
  long result = syscall(SYS_##name, __VA_ARGS__); \
  if (result == 0 && SYS_##name == SYS_clone) _exit(0); \
  printf("%s %s\n", #name, result < 0 && (errno == EPERM || errno == ENOSYS) ? "refused" : "allowed"); \
}

int main(void) {
  TRY(getpid, 0)
  TRY(keyctl, -1, 0, 0, 0, 0)
  TRY(add_key, 0, 0, 0, 0, 0)
  TRY(io_uring_setup, 0, 0)
  TRY(io_setup, 0, 0)
  TRY(perf_event_open, 0, 0, 0, 0, -1)
  TRY(userfaultfd, 1)
  TRY(bpf, -1, 0, 0)
  TRY(setns, -1, 0)
  TRY(mount, 0, 0, 0, 0, 0)
  TRY(clone3, 0, 0)
  TRY(clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0)
  TRY(unshare, CLONE_NEWUSER)
}`;

test("root has few capabilities and cannot gain more, and `user` has none", async ({ sandbox }) => {
  const [root, user] = await Promise.all(
    [asRoot, {}].map(async (options) =>
      hostPid(sandbox.sandboxId, (await background(sandbox, "sleep 600", options)).pid),
    ),
  );
  const dangerous = (pid, set) =>
    Object.keys(DANGEROUS_CAPABILITIES).filter(
      (name) => (BigInt(`0x${statusField(pid, set)}`) >> DANGEROUS_CAPABILITIES[name]) & 1n,
    );

  for (const set of ["CapPrm", "CapBnd", "CapInh"]) expect(dangerous(root, set), set).toEqual([]);
  expect(dangerous(user, "CapBnd")).toEqual([]);
  for (const set of ["CapPrm", "CapAmb"]) expect(statusField(user, set), set).toMatch(/^0+$/);
});

test("seccomp covers the agent and commands, and refuses the riskiest calls", async ({ sandbox }) => {
  await sandbox.files.write("/tmp/probe.c", PROBE);

  const report = await sh(sandbox, "cc probe.c -o probe && ./probe", { ...asRoot, cwd: "/tmp" });

  expect(report.split("\n").filter((line) => !line.endsWith("refused"))).toEqual(["getpid allowed"]);
  expect(statusField(hostPid(sandbox.sandboxId, 1), "Seccomp")).toBe("2");
});

test("root cannot look into the agent", async ({ sandbox }) => {
  const program = `
import os
for name in ["mem", "environ", "exe", "fd/0"]:
    try:
        os.open("/proc/1/" + name, os.O_RDONLY)
        print(name)
    except PermissionError:
        pass`;

  expect(await sh(sandbox, python(program), asRoot)).toBe("");
});

test("root cannot make a device, and has the harmless ones only", async ({ sandbox }) => {
  expect((await attempt(sandbox, "mknod /tmp/null c 1 3", asRoot)).stderr).toContain("not permitted");

  const devices = await sh(
    sandbox,
    "find /dev -xtype b,c -not -path '/dev/pts/*' -not -name 'std*' -not -name core -printf '%f\\n'",
    asRoot,
  );
  expect(devices.split("\n").toSorted()).toEqual([
    "full",
    "null",
    "ptmx",
    "random",
    "tty",
    "urandom",
    "zero",
  ]);
});

test("a debugger can trace its own children", async ({ sandbox }) => {
  const traceMe = "import ctypes; print(ctypes.CDLL(None).ptrace(0, 0, 0, 0))";

  expect(await sh(sandbox, `python3 -c '${traceMe}'; true`)).toBe("0");
});

test("a sandbox takes little of what the whole host shares, whatever the server's own limits", async ({
  sandbox,
}) => {
  const probe = python(`
import errno, os, resource, socket
def outcome(action):
    try: action()
    except OSError as error: return errno.errorcode[error.errno]
print(*(resource.getrlimit(kind)[1] <= most for kind, most in [(resource.RLIMIT_NOFILE, 65536), (resource.RLIMIT_NICE, 0)]))
print(resource.getrlimit(resource.RLIMIT_CORE)[1] in (0, 1))
print(outcome(lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (1, 1))), outcome(lambda: socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)))
terminals = []
print(outcome(lambda: [terminals.append(os.openpty()) for _ in range(100)]), len(terminals))`);

  expect(await sh(sandbox, probe, asRoot)).toBe("True True\nTrue\nEPERM EAFNOSUPPORT\nENOSPC 64");
});
