import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { SANITIZED } from "./test/agent/build-sanitized.ts";
import { PATIENCE_MS, scaled } from "./test/support/deadlines.ts";
import { handlingOf, LANES } from "./test/support/lane.ts";
import { IS_LONG_RUN } from "./test/support/seeds.ts";

/** These run all of their tests. The others run a part. */
const lanes = (process.env.GLOVEBOX_TEST_LANES || "container").split(",");

const REPRESENTATIVE: Record<string, string[]> = {
  container: [],
  gvisor: ["behaviour/{commands,files,isolation,memory,pty}"],
  microvm: ["behaviour/{main-job,memory}"],
};

function testsOf(lane: string): string[] {
  const whole = ["{behaviour,network}/**/*", ...(lane === "microvm" ? ["docker/*"] : [])];
  const files = [`lanes/${lane}`, "lanes/tour", ...(lanes.includes(lane) ? whole : REPRESENTATIVE[lane]!)];
  return files.map((each) => `test/${each}.test.ts`);
}

/** These run a second time, with an agent that was built with ASan and UBSan. The slow ones do only in a longer run. */
const AGENT_TESTS = [
  "behaviour/{commands,file-metadata,files,pty,recording}",
  ...(IS_LONG_RUN
    ? [
        "behaviour/{backpressure,command-*,file-watch,process-trees,reconnect,services,volume-content}",
        "network/{streams,dns}",
      ]
    : []),
].map((files) => `test/${files}.test.ts`);

/** The second runtime repeats all of the first's tests only in a longer run. */
const RUNTIME_TESTS = { crun: "*", runc: IS_LONG_RUN ? "*" : "{cleanup,privileges,runtime}" };

/** Its thousand processes can hold up the kernel's locks, and with them every other test. */
const RUNS_ALONE = "test/behaviour/fork-bomb.test.ts";

/** One file waits out the SDK's default timeout of a minute. Started first, it waits while the rest run. */
class LongWaitFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const waits = ({ moduleId }: TestSpecification) => Number(moduleId.endsWith("/default-timeout.test.ts"));
    return (await super.sort(files)).toSorted((a, b) => waits(b) - waits(a));
  }
}

function deadlines(slowdown: number) {
  return {
    testTimeout: scaled(120_000) * slowdown,
    hookTimeout: scaled(120_000) * slowdown,
    expect: { poll: { timeout: PATIENCE_MS * slowdown, interval: 50 } },
  };
}

function inLane(lane: string) {
  return { provide: { lane }, env: { GLOVEBOX_TEST_LANE: lane }, ...deadlines(handlingOf(lane).slowdown) };
}

export default defineConfig({
  test: {
    // Most tests wait on a sandbox, so a few files at once suit even two cores.
    maxWorkers: 3,
    // A worker then loads the SDK once, and not for every file.
    isolate: false,
    sequence: { sequencer: LongWaitFirst },
    ...deadlines(1),
    unstubEnvs: true,
    // With it, each Node process that a test starts would first parse every root certificate.
    env: { NODE_EXTRA_CA_CERTS: "" },
    projects: [
      ...LANES.map((lane) => ({
        extends: true as const,
        test: {
          name: `lane:${lane}`,
          include: testsOf(lane),
          exclude: [RUNS_ALONE],
          ...inLane(lane),
        },
      })),
      ...lanes.map((lane, index) => ({
        extends: true as const,
        test: {
          name: `alone:${lane}`,
          include: [RUNS_ALONE],
          ...inLane(lane),
          sequence: { groupOrder: 1 + index },
        },
      })),
      ...Object.entries(RUNTIME_TESTS).map(([runtime, files]) => ({
        extends: true as const,
        test: { name: runtime, include: [`test/container/${files}.test.ts`], provide: { runtime } },
      })),
      ...(process.env.GLOVEBOX_TEST_CLUSTER
        ? [
            {
              extends: true as const,
              test: {
                name: "cluster-behaviour",
                include: ["test/behaviour/*.test.ts"],
                // These start servers of their own.
                exclude: [RUNS_ALONE, "test/behaviour/{base-template,default-timeout,survival}.test.ts"],
                ...inLane("container"),
              },
            },
          ]
        : []),
      {
        extends: true,
        test: {
          name: "sanitized",
          include: ["test/agent/**/*.test.ts", ...AGENT_TESTS],
          globalSetup: "test/agent/build-sanitized.ts",
          env: { GLOVEBOX_TEST_BUILD: SANITIZED },
          provide: { lane: "container" },
        },
      },
      {
        extends: true,
        test: {
          name: "core",
          include: ["src/**/*.test.ts", "test/**/*.test.ts"],
          exclude: [
            "test/{agent,behaviour,container,docker,network}/**",
            "test/lanes/{gvisor,microvm,tour}.test.ts",
          ],
        },
      },
    ],
  },
});
