/** What runs in the guest: the checks that need systemd or cgroup v2, and the usual tests that lean on cgroups. */
import { join } from "node:path";
import { defineConfig } from "vitest/config";
import usual from "../../vitest.config.ts";

const project = (name: string, include: string[], provide = {}) => ({
  extends: true as const,
  test: { name, include, provide },
});

export default defineConfig({
  root: join(import.meta.dirname, "../.."),
  test: {
    ...usual.test,
    maxWorkers: 2,
    reporters: ["verbose"],
    projects: [
      project("cgroup2", ["test/cgroup2/checks/*.check.ts"]),
      project("lane:container", ["test/behaviour/{main-job,limits,fork-bomb,resources}.test.ts"], {
        lane: "container",
      }),
      project("crun", ["test/container/cleanup.test.ts"], { runtime: "crun" }),
      project("runc", ["test/container/runtime.test.ts"], { runtime: "runc" }),
    ],
  },
});
