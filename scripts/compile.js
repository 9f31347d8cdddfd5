// Compiles one of the C programs in native/.
import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { compilerFor } from "./setup/packages.js";
import { ROOT } from "./setup/targets.cjs";

export const C_FLAGS = ["-std=gnu17", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Werror"];
const RELEASE_FLAGS = ["-O2", "-s", "-static", "-fstack-protector-strong", "-Wl,--gc-sections"];
/** QEMU and Node load these, beside a C library that is not this machine's. */
const LIBRARY_FLAGS = ["-O2", "-s", "-shared", "-fPIC", "-nostdlib", "-fno-stack-protector"];

const OWN_FLAGS = {
  // It loads the driver's library, which a static program cannot.
  gpu: ["-O2", "-s", "-fstack-protector-strong", "-Wl,--no-as-needed", "-ldl"],
  "private-ram": LIBRARY_FLAGS,
  trim: LIBRARY_FLAGS,
};

export function compileRelease(program, output, cpu) {
  return compile(program, output, OWN_FLAGS[program] ?? RELEASE_FLAGS, cpu);
}

export async function compile(program, output, flags, cpu = process.arch) {
  const folder = join(ROOT, "native", program);
  const sources = readdirSync(folder)
    .filter((name) => name.endsWith(".c"))
    .map((name) => join(folder, name));
  mkdirSync(dirname(output), { recursive: true });
  // Running sandboxes execute the old file, so it is replaced and never overwritten.
  const draft = `${output}.${process.pid}`;
  await promisify(execFile)(compilerFor(cpu), [...C_FLAGS, ...flags, ...sources, "-o", draft]);
  renameSync(draft, output);
}
