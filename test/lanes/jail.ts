/** What holds for each program that runs a sandbox's kernel on the host. */
import { readFileSync, readlinkSync } from "node:fs";
import { expect } from "vitest";
import { statusField } from "../support/host.ts";

export function expectJailed(pid: number, moreNamespaces: string[] = []): void {
  const interfaces = readFileSync(`/proc/${pid}/net/dev`, "utf8").match(/^ *\w+(?=:)/gm)!;

  for (const uid of statusField(pid, "Uid")!.split("\t")) expect(Number(uid)).toBeGreaterThan(2 ** 30);
  expect([statusField(pid, "Seccomp"), statusField(pid, "NoNewPrivs")]).toEqual(["2", "1"]);
  for (const kind of ["mnt", "net", "ipc", "uts", ...moreNamespaces])
    expect(readlinkSync(`/proc/${pid}/ns/${kind}`), kind).not.toBe(readlinkSync(`/proc/self/ns/${kind}`));
  expect(interfaces.map((name) => name.trim())).toEqual(["lo"]);
}
