/** Cards that the operator has bound to `vfio-pci`, as sysfs shows them. Nothing here binds or unbinds a device. */
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { MIB, MissingRequirement } from "../lane.ts";
import type { PassedCard, Passthrough, VfioNode } from "../microvm/passthrough.ts";
import { lockedMiBOf } from "../microvm/vmm-plans.ts";
import { type Card, modelOf } from "./card.ts";

const NVIDIA = "10de";
const [DISPLAY_CLASS, BRIDGE_CLASS] = ["0x03", "0x0604"];
const NAME_LISTS = ["usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids"];
const UNSAFE_INTERRUPTS = "sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts";

export interface Finding {
  name: string;
  /** Absent if all is well. */
  lack: MissingRequirement | undefined;
}

export class Vfio {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  cards(): Card[] {
    const isCard = (address: string): boolean =>
      this.#attribute(address, "vendor") === `0x${NVIDIA}` &&
      this.#attribute(address, "class").startsWith(DISPLAY_CLASS) &&
      this.#linked(address, "driver") === "vfio-pci";
    return this.#list("sys/bus/pci/devices")
      .filter(isCard)
      .map((address) => {
        const name = this.#nameOf(this.#attribute(address, "device").slice(2));
        return { id: address, address, name, model: modelOf(name) };
      });
  }

  /** `memoryMiB` is the most that a VM may have. */
  checkHost(memoryMiB: number): Finding[] {
    const lockable = /^Max locked memory +\S+ +(\S+)/m.exec(this.#read("proc/self/limits"))?.[1];
    const checks = [
      [
        "IOMMU",
        this.#list("sys/class/iommu").length > 0,
        "The IOMMU is off.",
        'Turn on VT-d or AMD-Vi in the firmware, and boot with "intel_iommu=on".',
      ],
      [
        "Interrupt remapping",
        /\bIR-/.test(this.#read("proc/interrupts")) && this.#read(UNSAFE_INTERRUPTS) !== "Y",
        "Interrupts are not remapped, or need not be, so a guest could forge the host's.",
        'Boot without "intremap=off" and "allow_unsafe_interrupts".',
      ],
      [
        "Locked memory",
        lockable === "unlimited" || Number(lockable) >= lockedMiBOf({ memoryMiB }) * MIB,
        `A VM with a card locks all of its memory, and the limit is ${lockable} bytes.`,
        'Give the server "LimitMEMLOCK=infinity", or "ulimit -l unlimited".',
      ],
    ] as const;
    return checks.map(([name, isMet, reason, fix]) => ({
      name,
      lack: isMet ? undefined : new MissingRequirement(reason, fix),
    }));
  }

  /** Whoever has one device of an IOMMU group can reach the rest, so the group must be the card and nothing more. */
  checkGroup({ address }: Card): Finding {
    const name = `IOMMU group of ${address}`;
    const failed = (reason: string, fix: string): Finding => ({
      name,
      lack: new MissingRequirement(reason, fix),
    });
    const group = this.#linked(address, "iommu_group");
    if (!group || !existsSync(join(this.#root, "dev/vfio", group)))
      return failed(
        `${address} has no IOMMU group in /dev/vfio.`,
        "Turn the IOMMU on, and bind the card again.",
      );
    const members = this.#membersOf(address);
    const stranger = members.find((member) => slotOf(member) !== slotOf(address));
    if (stranger)
      return failed(
        `${address} shares IOMMU group ${group} with ${stranger}.`,
        "Move the card to a slot that has a group of its own, or turn on ACS in the firmware.",
      );
    const unbound = members.find((member) => this.#linked(member, "driver") !== "vfio-pci");
    if (unbound)
      return failed(
        `IOMMU group ${group} is not viable, since ${unbound} is not bound to vfio-pci.`,
        `Run "driverctl set-override ${unbound} vfio-pci".`,
      );
    return { name, lack: undefined };
  }

  passthroughOf(cards: Card[]): Passthrough {
    const passed = cards.map((card): PassedCard => {
      const { lack } = this.checkGroup(card);
      if (lack) throw new Error(`${lack.message} ${lack.fix}`);
      return { group: this.#linked(card.address, "iommu_group")!, functions: this.#membersOf(card.address) };
    });
    return {
      cards: passed,
      nodes: ["vfio", ...passed.map(({ group }) => group)].map((name) => this.#node(name)),
    };
  }

  #node(name: string): VfioNode {
    const path = join("/dev/vfio", name);
    const { rdev } = statSync(join(this.#root, path));
    return { path, major: (rdev >>> 8) & 0xfff, minor: (rdev & 0xff) | ((rdev >>> 12) & 0xfff00) };
  }

  /** Bridges stay with the host. */
  #membersOf(address: string): string[] {
    return this.#list(`sys/bus/pci/devices/${address}/iommu_group/devices`).filter(
      (member) => !this.#attribute(member, "class").startsWith(BRIDGE_CLASS),
    );
  }

  /** The list's lines are such as `2330  GH100 [H100 SXM5 80GB]`. */
  #nameOf(device: string): string {
    const list = NAME_LISTS.map((path) => this.#read(path)).find(Boolean) ?? "";
    const section = new RegExp(`^${NVIDIA} .*\\n((?:[\\t#].*\\n?)*)`, "m").exec(list)?.[1] ?? "";
    return new RegExp(`^\\t${device} .*\\[(.+)\\]`, "m").exec(section)?.[1] ?? `pci${device}`;
  }

  #attribute(address: string, name: string): string {
    return this.#read(`sys/bus/pci/devices/${address}/${name}`);
  }

  #linked(address: string, name: string): string | undefined {
    const link = join(this.#root, "sys/bus/pci/devices", address, name);
    return existsSync(link) ? basename(readlinkSync(link)) : undefined;
  }

  #read(path: string): string {
    return existsSync(join(this.#root, path)) ? readFileSync(join(this.#root, path), "utf8").trim() : "";
  }

  #list(path: string): string[] {
    return existsSync(join(this.#root, path)) ? readdirSync(join(this.#root, path)).toSorted() : [];
  }
}

function slotOf(address: string): string {
  return address.slice(0, -2);
}
