/** What the control plane's route definitions share. */
import type { HttpBindings } from "@hono/node-server";
import { type OpenAPIHono, z } from "@hono/zod-openapi";
import { invalid } from "../../errors.ts";
import type { Actor } from "../../teams/actor.ts";
import type { Teams } from "../../teams/teams.ts";
import { ErrorBody } from "./schemas.ts";

export interface Environment {
  Bindings: HttpBindings;
  Variables: Actor;
}

export type App = OpenAPIHono<Environment>;

type Json<Schema> = { content: { "application/json": { schema: Schema } }; description: string };

export function json<Schema extends z.ZodType>(schema: Schema, description: string): Json<Schema> {
  return { content: { "application/json": { schema } }, description };
}

export function body<Schema extends z.ZodType>(schema: Schema): Json<Schema> & { required: true } {
  return { ...json(schema, "The request."), required: true };
}

export const FILE = { "application/octet-stream": { schema: { type: "string", format: "binary" } } } as const;

export const FAILURE = { default: json(ErrorBody, "What went wrong.") };
/** The least role that a route needs, which `authorising` enforces from this same declaration. */
export const READ_ONLY = [{ apiKey: ["read-only"] }];
export const MEMBER = [{ apiKey: ["member"] }];
export const ADMIN = [{ apiKey: ["admin"] }];
export const CONTROL_TOKEN = [{ controlToken: [] }];
export const BY_ID = z.object({ sandboxID: z.string() });

/** A team's own view of something, and the operator's, which covers every team unless its query names one. */
export const SCOPES = [
  { prefix: "", security: READ_ONLY },
  { prefix: "/control", security: CONTROL_TOKEN },
];
export const TeamFilter = z
  .string()
  .max(256)
  .optional()
  .describe("Under /control: a team's name or id. Absent means all.");

/** Absent means all teams. */
export function teamInScope(
  teams: Teams,
  { teamId }: Partial<Actor>,
  named: string | undefined,
): string | undefined {
  if (teamId === undefined) return named === undefined ? undefined : teams.find(named).id;
  if (named === undefined) return teamId;
  throw invalid("A key sees its own team only. Leave team out.");
}

/** Takes `name=a,b` and `name=a&name=b` alike. */
export function listOf<T>(item: z.ZodType<T, string>, max: number): z.ZodType<T[]> {
  return z
    .union([z.string(), z.array(z.string())])
    .transform((given) => [given].flat().flatMap((text) => text.split(",").map((each) => each.trim())))
    .pipe(z.array(item).max(max));
}

export function pageSize(max: number): z.ZodType<number> {
  return z.coerce.number().int().min(1).max(max).default(max);
}

export const NextCursor = z
  .string()
  .regex(/^\d{15}-\w+$/, { error: "pass on the X-Next-Token of the last page unchanged" })
  .optional();

/** Sorts by time, and stays valid when its item is gone. */
export function cursorAt(time: number, id: string): string {
  return `${String(time).padStart(15, "0")}-${id}`;
}
