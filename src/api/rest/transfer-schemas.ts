/** The manifest of an exported snapshot. It gets no more than a request to create a sandbox could. */
import { z } from "@hono/zod-openapi";
import { MAX_CHANGES, MAX_IMAGE_LAYERS } from "../../layers/stack.ts";
import { OMISSIONS, type SnapshotManifest } from "../../sandboxes/export.ts";
import { MAX_SERVICES } from "../../sandboxes/supervision.ts";
import { invalidRequest } from "../errors.ts";
import { Variables } from "../variables.ts";
import { Limits, NewNetwork, PolicyName } from "./network-schemas.ts";
import { NewService } from "./service-schemas.ts";

export const MAX_MANIFEST_BYTES = 4 * 1024 * 1024;
const [MAX_BASE_LAYERS, MAX_LINEAGE] = [8, 1024];

const Count = z.int().positive();
const Name = z.string().regex(/^[a-z0-9][a-z0-9_-]{0,62}$/);
const ImageId = z.string().regex(/^[0-9a-f]{64}$/);
/** A template, perhaps with its team and a tag, or an image's reference. */
const Reference = z
  .string()
  .max(2048)
  .regex(/^[^\p{Cc}]+$/u);
const Script = z
  .string()
  .max(128 * 1024)
  .regex(/^[^\0]*$/, { error: "it must hold no NUL" });
const Service = NewService.pick({ name: true, command: true, user: true, cwd: true });

/** The same field, which here may be absent but not null. */
function given<Schema extends z.ZodType>(field: z.ZodOptional<z.ZodNullable<Schema>>): z.ZodOptional<Schema> {
  return field.unwrap().unwrap().optional();
}

const { shape: fields } = NewNetwork;

const Manifest = z.strictObject({
  template: Reference,
  image: z.strictObject({
    id: ImageId,
    user: Service.shape.user.unwrap(),
    workdir: Service.shape.cwd,
    env: Variables,
    start: z
      .strictObject({
        command: Script.optional(),
        ready: Script.optional(),
        user: Service.shape.user.unwrap(),
        cwd: Service.shape.cwd,
      })
      .optional(),
    lineage: z
      .array(z.string().regex(/^[a-z0-9][a-z0-9_-]{0,127}$/))
      .max(MAX_LINEAGE)
      .optional(),
    base: z.strictObject({ id: ImageId, layers: z.int().min(0).max(MAX_BASE_LAYERS) }).optional(),
    layers: z.int().min(0).max(MAX_IMAGE_LAYERS),
  }),
  changes: z.int().min(0).max(MAX_CHANGES),
  lane: Name.optional(),
  resources: z.strictObject({ cpuCount: Count, memoryMiB: Count, diskMiB: Count }).optional(),
  network: z.strictObject({
    allowInternetAccess: z.boolean().optional(),
    allowOut: given(fields.allowOut),
    denyOut: given(fields.denyOut),
    dnsServers: given(fields.dnsServers),
    policy: PolicyName.optional(),
    templatePolicies: z.array(PolicyName).max(256).optional(),
    limits: Limits.optional(),
    allowPublicTraffic: z.boolean().optional(),
    allowIn: given(fields.allowIn),
    maskRequestHost: given(fields.maskRequestHost),
    httpsPorts: given(fields.httpsPorts),
  }),
  services: z.array(Service).max(MAX_SERVICES),
  omitted: z.array(z.enum(OMISSIONS)).max(OMISSIONS.length),
});

export function checkManifest(value: unknown): SnapshotManifest {
  const { data, error } = Manifest.safeParse(value);
  if (data) return data;
  throw invalidRequest(error, "file's manifest");
}
