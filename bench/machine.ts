/** The hardware and software that the figures belong to. */
import { existsSync, readFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, release, totalmem } from "node:os";
import { join } from "node:path";

function versionOf(name: string): string {
  const manifest = join(import.meta.dirname, "../../node_modules", name, "package.json");
  return `${name} ${JSON.parse(readFileSync(manifest, "utf8")).version}`;
}

export function describeMachine(runtimeVersion: string) {
  const cgroups = existsSync("/sys/fs/cgroup/cgroup.controllers") ? "v2" : "v1";
  const packages = ["e2b", "@anthropic-ai/sandbox-runtime"].map(versionOf);
  return {
    hardware: `${availableParallelism()} cores of ${cpus()[0]?.model}, ${(totalmem() / 2 ** 30).toFixed(1)} GiB`,
    system: `Linux ${release()}, cgroup ${cgroups}, load ${loadavg()[0]} at the start`,
    software: [`Node ${process.versions.node}`, runtimeVersion, ...packages].join(", "),
  };
}
