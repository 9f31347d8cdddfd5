/** What this server can do. */
import { createRoute, z } from "@hono/zod-openapi";
import type { Resources } from "../../lanes/lane.ts";
import type { Services } from "../services.ts";
import { API_KEY, type App, FAILURE, json } from "./route.ts";

const Size = z.object({ cpuCount: z.int(), memoryMB: z.int(), diskSizeMB: z.int() });

const Lane = z.object({
  name: z.string(),
  available: z.boolean(),
  reason: z.string().optional().describe("Why it is unavailable."),
  fix: z.string().optional(),
  boundary: z.string().describe("What stands between a sandbox and the host's kernel."),
  runtime: z.string().optional(),
  pauseKeeps: z.string().describe("memory, which includes processes and files."),
  snapshotKeeps: z.string().describe("files or memory. A fork keeps the same."),
  gpu: z.string(),
  limits: z.object({ default: Size, min: Size, max: Size, processes: z.int(), sharedMemoryMB: z.int() }),
});

const Capabilities = z.object({
  defaultLane: z.string(),
  lanes: z.array(Lane),
  capacity: z.object({
    memoryMB: z.int(),
    overcommit: z.number(),
    committedMemoryMB: z.int(),
    maxSandboxes: z.int(),
  }),
});

const route = createRoute({
  method: "get",
  path: "/capabilities",
  summary: "Each lane's descriptor, and the host's capacity",
  security: API_KEY,
  responses: { 200: json(Capabilities, "The capabilities."), ...FAILURE },
});

function size({ cpuCount, memoryMiB, diskMiB }: Resources): z.infer<typeof Size> {
  return { cpuCount, memoryMB: memoryMiB, diskSizeMB: diskMiB };
}

export function addCapabilitiesRoute(app: App, { host }: Services): void {
  app.openapi(route, (context) => {
    const { memoryMiB, overcommit, committedMemoryMiB, maxSandboxes } = host.capacity();
    const lanes = host.lanes().map((lane) => {
      const { min, max, processes, sharedMemoryMiB } = lane.limits;
      const sizes = { default: size(lane.limits.default), min: size(min), max: size(max) };
      return { ...lane, limits: { ...sizes, processes, sharedMemoryMB: sharedMemoryMiB } };
    });
    const capacity = { memoryMB: memoryMiB, overcommit, committedMemoryMB: committedMemoryMiB, maxSandboxes };
    return context.json({ defaultLane: lanes[0]!.name, lanes, capacity }, 200);
  });
}
