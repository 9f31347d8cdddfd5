import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { findKit } from "../../src/images/kits.ts";
import { Vfio } from "../../src/lanes/gpu/vfio.ts";
import { glovebox, temporaryHome } from "../cli/launcher.ts";
import { scaled } from "../support/deadlines.ts";
import { skipWithout, traitsOf } from "../support/fixtures.ts";
import { TEST_IMAGES } from "../support/server.ts";
import { sh } from "../support/shell.ts";
import { cardsOf, settled, test, withGpu } from "./fixtures.ts";
import { GROUP, MockVfio } from "./mock-driver/vfio.ts";

function vmFlags(vfio: MockVfio, skip): string[] {
  if (!findKit(TEST_IMAGES, "microvm")) skipWithout("microvm", "the microvm lane's kit is missing", skip);
  return ["--allow-emulation", "--gpu-reset", "--gpu-guest-driver", vfio.addGuestDriver()];
}

test("only a group that is one card, all of it bound, can be passed", ({ driver }) => {
  const [mock, vfio] = [new MockVfio(driver), new Vfio(driver.root)];
  const [card] = vfio.cards();
  expect(vfio.cards()).toEqual([
    { id: mock.address, address: mock.address, name: "H100 SXM5 80GB", model: "h100" },
  ]);
  expect(vfio.passthroughOf([card])).toEqual({
    cards: [{ group: GROUP, functions: [mock.address, `${mock.slot}.1`] }],
    nodes: ["vfio", GROUP].map((name) => ({ path: `/dev/vfio/${name}`, major: 1, minor: 3 })),
  });

  mock.addDevice(`${mock.slot}.1`, "0x040300", "snd_hda_intel");
  expect(() => vfio.passthroughOf([card])).toThrow(`not viable, since ${mock.slot}.1 is not bound`);
  mock.addDevice("0000:42:00.0", "0x020000", "vfio-pci");
  expect(() => vfio.passthroughOf([card])).toThrow(`shares IOMMU group ${GROUP} with 0000:42:00.0`);
});

test("doctor says what passthrough lacks", async ({ driver }) => {
  const { address, slot } = new MockVfio(driver);
  const doctor = async (...more: string[]) =>
    (await glovebox(temporaryHome(), ["doctor", ...driver.flags(address, ...more)])).stdout;

  const sound = await doctor();
  expect(sound).toMatch(/gpu-vm: unavailable\n.*\n.*resets a card.*\n.*--gpu-reset/);
  expect(sound).toContain(
    `  IOMMU: ok\n  Interrupt remapping: ok\n  Locked memory: ok\n  IOMMU group of ${address}: ok`,
  );

  rmSync(join(driver.root, "sys/class/iommu"), { recursive: true });
  rmSync(join(driver.root, `sys/bus/pci/devices/${slot}.1/driver`));
  driver.write("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y\n");
  driver.write(
    "proc/self/limits",
    "Max locked memory         8388608              8388608              bytes\n",
  );
  const faulty = await doctor("--gpu-reset", "--gpu-guest-driver", driver.root);
  expect(faulty).toMatch(/gpu-vm: unavailable\n.*\n.*The IOMMU is off/);
  expect(faulty).toMatch(
    /intel_iommu=on[^]*not remapped[^]*LimitMEMLOCK[^]*driverctl set-override \S+\.1 vfio-pci/,
  );
});

test("the jailed QEMU gets as far as asking VFIO, and a card that it cannot take is quarantined", async ({
  driver,
  lend,
  skip,
}) => {
  const vfio = new MockVfio(driver);
  const server = await lend(vfio.address, ...vmFlags(vfio, skip));
  // The group's node is /dev/null. Seccomp's refusal would be another error.
  expect((await settled(server))[0].reason).toMatch(/vfio.*group.*Inappropriate ioctl for device/);
});

test("a VM boots with an emulated device in the card's place, and is cleaned, metered and ended", async ({
  driver,
  startServer,
  skip,
}) => {
  const vfio = new MockVfio(driver);
  const flags = driver.flags(vfio.address, ...vmFlags(vfio, skip));
  const server = await startServer({ pool: 0, runtime: vfio.runtimeWithStandIn(), flags });
  const { boundary, gpuModels } = await traitsOf(server, "gpu-vm");
  expect([boundary, gpuModels]).toEqual([(await traitsOf(server, "microvm")).boundary, { h100: 1 }]);
  await expect
    .poll(async () => (await cardsOf(server))[0].state, { timeout: scaled(90_000) })
    .not.toBe("cleaning");
  expect(await cardsOf(server)).toEqual([expect.objectContaining({ lane: "gpu-vm", state: "free" })]);

  const sandbox = await withGpu(server, "h100", { memoryMB: 512, metadata: { "glovebox.lane": "microvm" } });
  expect(await sh(sandbox, "echo $GLOVEBOX_SANDBOX_LANE; glovebox-gpu check")).toMatch(
    /^gpu-vm\n.*are right$/,
  );
  await server.crash();
  await server.restart();
  await expect.poll(async () => (await cardsOf(server))[0].busyFraction).toBeCloseTo(0.4);
  // This spares the test a third boot.
  vfio.addDevice("0000:42:00.0", "0x020000", "ixgbe");
  await sandbox.kill();
  expect((await settled(server))[0].reason).toContain("shares IOMMU group");
});

test("the limit on locked memory must allow for what a large VM adds to its sandbox's", ({ driver }) => {
  const bytes = (128 + 2) * 2 ** 30;
  driver.write("proc/self/limits", `Max locked memory  ${bytes}  ${bytes}  bytes\n`);
  const lackOf = (gib) =>
    new Vfio(driver.root).checkHost(gib * 1024).find(({ name }) => name === "Locked memory").lack;

  expect([lackOf(120), lackOf(128)]).toEqual([undefined, expect.any(Error)]);
});
