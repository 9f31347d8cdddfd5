/** What the control plane's route definitions share. */
import type { HttpBindings } from "@hono/node-server";
import { type OpenAPIHono, z } from "@hono/zod-openapi";
import type { Actor } from "../../teams/policies.ts";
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

export const FAILURE = { default: json(ErrorBody, "What went wrong.") };
export const API_KEY = [{ apiKey: [] }];
export const CONTROL_TOKEN = [{ controlToken: [] }];
export const BY_ID = z.object({ sandboxID: z.string() });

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
