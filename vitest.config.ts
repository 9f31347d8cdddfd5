import { defineConfig } from "vitest/config";
import { PATIENCE_MS, scaled } from "./test/support/deadlines.ts";

const lanes = (process.env.GLOVEBOX_TEST_LANES || "container").split(",");

export default defineConfig({
  test: {
    // Most tests wait on a sandbox, so a few files at once suit even two cores.
    maxWorkers: 3,
    testTimeout: scaled(120_000),
    hookTimeout: scaled(120_000),
    expect: { poll: { timeout: PATIENCE_MS, interval: 50 } },
    unstubEnvs: true,
    projects: [
      ...lanes.map((lane) => ({
        extends: true as const,
        test: { name: `lane:${lane}`, include: ["test/behaviour/**/*.test.ts"], provide: { lane } },
      })),
      ...["crun", "runc"].map((runtime) => ({
        extends: true as const,
        test: { name: runtime, include: ["test/container/**/*.test.ts"], provide: { runtime } },
      })),
      {
        extends: true,
        test: {
          name: "core",
          include: ["src/**/*.test.ts", "test/**/*.test.ts"],
          exclude: ["test/behaviour/**", "test/container/**"],
        },
      },
    ],
  },
});
