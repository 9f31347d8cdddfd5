/** The VMM's jail and a VM's memory, as the host's kernel shows them. */
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { createOn, endReasonOf, needs, skipWithout } from "../support/fixtures.ts";
import { MiB, processesIn, statusField } from "../support/host.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { attempt, background, failureOf, sh } from "../support/shell.ts";
import { expectJailed } from "./jail.ts";

const vmmOf = ({ sandboxId }) => processesIn(sandboxId)[0];
const privateMiB = (pid: number) => Number.parseInt(statusField(pid, "RssAnon")!) / 1024;

test("the VMM is jailed, has no network device, and sees only its own files", async ({ sandbox, traits }) => {
  const pid = vmmOf(sandbox);
  const root = `/proc/${pid}/root`;
  const mounts = readFileSync(`/proc/${pid}/mounts`, "utf8")
    .trim()
    .split("\n")
    .map((line) => line.split(" "));
  const writable = mounts.filter(
    ([, path, , options]) => path.startsWith("/vm/") && options.startsWith("rw"),
  );

  expectJailed(pid, ["pid", "cgroup"]);
  expect(statusField(pid, "CapBnd")).toMatch(/^0+$/);
  expect(readlinkSync(`/proc/${pid}/exe`)).toContain("qemu");
  expect(writable.map(([, path]) => path).toSorted()).toEqual(["/vm/disk", "/vm/own"]);
  expect(readdirSync(`${root}/usr/bin`)).not.toContain("sh");
  expect(readdirSync(root).filter((name) => ["home", "root", "sys", "var"].includes(name))).toEqual([]);
  // Virtio's number for a network card is 1.
  expect(await sh(sandbox, "cat /sys/bus/virtio/devices/*/device")).not.toContain("0x0001");
  expect(traits.boundary).toBe(traits.accelerator === "kvm" ? "virtual-machine" : "none");
});

test("siblings map one boot's memory privately, and each has an identity of its own", async ({ create }) => {
  const siblings = [await create(), await create()];

  const ram = siblings.map((each) =>
    / (rw-p) \w+ (\S+ \d+) +\/vm\/ram$/m.exec(readFileSync(`/proc/${vmmOf(each)}/maps`, "utf8"))!.slice(1),
  );
  const identity = "cat /proc/sys/kernel/random/boot_id /etc/machine-id; od -An -N16 -tx8 /dev/urandom";
  const lines = await Promise.all(siblings.map(async (each) => (await sh(each, identity)).split("\n")));

  expect(ram[0]).toEqual(ram[1]);
  expect(new Set(lines.flat()).size).toBe(6);
});

test("memory that the guest frees goes back to the host", async ({ sandbox }) => {
  const holder = await background(
    sandbox,
    `exec perl -e '$| = 1; vec($data, 150 << 20, 8) = 1; print "held"; sleep 600'`,
  );
  await expect.poll(() => holder.stdout).toBe("held");
  const heldMiB = privateMiB(vmmOf(sandbox));

  await holder.kill();

  await expect.poll(() => privateMiB(vmmOf(sandbox))).toBeLessThan(heldMiB - 100);
});

test("a paused VM waits while its lane is unavailable, and `df` counts its layers' disks", async ({
  startServer,
  traits,
  skip,
}) => {
  needs(traits.accelerator === "tcg", "emulation to switch off", skip);
  const server = await startServer({ pool: 0 });
  const sandbox = await createOn(server);
  const { pid } = await background(sandbox, "sleep 600");
  await sandbox.pause();
  expect((await server.control("GET", "/df")).body.layerDisks.bytes).toBeGreaterThan(100 * MiB);

  await server.stop();
  await server.restart({ lane: "container" });
  expect((await failureOf(sandbox.connect())).message).toContain("--allow-emulation");
  await server.stop({ killSandboxes: true });
  await server.restart();

  await sandbox.connect();
  expect(await sandbox.commands.list()).toMatchObject([{ pid }]);
});

test("a snapshot's memory still suits its layers after both have been fetched again", async ({
  server,
  create,
  skip,
}) => {
  if (!IS_LONG_RUN) skipWithout("long", "it boots from cold, and is left to the longer run", skip);
  const first = await create({ metadata: { "glovebox.lane": "container" } });
  await sh(first, "mkdir -p a/b && head -c 4M /dev/urandom > a/b/c && ln a/b/c a/d && sudo rm /etc/issue");
  const source = await create({ template: (await first.createSnapshot()).snapshotId });
  const { pid } = await background(source, "sleep 600");
  const json = { durable: true, memory: true };
  const { snapshotID } = (await server.api("POST", `/sandboxes/${source.sandboxId}/snapshots`, { json }))
    .body;
  await Promise.all([first.kill(), source.kill()]);
  await expect.poll(() => server.sandboxFolders()).not.toContain(source.sandboxId);

  expect((await server.control("POST", "/prune", {})).body.removed).toContainEqual(
    expect.objectContaining({ kind: "workingCopy" }),
  );
  // A server that stops removes the disks of layers that have gone.
  await server.stop();
  await server.restart();

  const clone = await create({ template: snapshotID, metadata: { "glovebox.memory": "true" } });
  expect(await clone.commands.list()).toMatchObject([{ pid }]);
});

test("a guest whose kernel panics ends with that reason", async ({ server, sandbox }) => {
  await attempt(sandbox, "echo c > /proc/sysrq-trigger", { user: "root" }).catch(() => undefined);

  await expect.poll(() => endReasonOf(server, sandbox.sandboxId)).toBe("halted");
});
