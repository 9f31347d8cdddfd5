/** The host's processor, as far as a restored program can tell it from another. */
import { hash } from "node:crypto";
import { readFileSync } from "node:fs";

export interface HostCpu {
  /** Its model, and a digest of its features. */
  identity: string;
  flags: string[];
  /** The rate of its time stamp counter. */
  tscKiloHertz: number;
}

export function hostCpu(): HostCpu {
  const info = readFileSync("/proc/cpuinfo", "utf8");
  const field = (name: string): string => new RegExp(`^(?:${name})\\s*: (.*)`, "im").exec(info)?.[1] ?? "";
  const flags = field("flags|features").split(" ");
  // A new kernel or microcode adds flags for its mitigations, which no program has chosen its code by.
  const instructions = flags.filter((flag) =>
    /^(s?sse|avx|amx|sha|bmi|fma|aes|vaes|xsave|adx|gfni|sve|asimd)/.test(flag),
  );
  const digest = hash("sha256", instructions.toSorted().join()).slice(0, 8);
  return {
    identity: `${field("model name|cpu part")} ${field("cpu family")}/${field("model")} (${digest})`,
    flags,
    tscKiloHertz: Math.round(Number(field("bogomips")) * 500),
  };
}
