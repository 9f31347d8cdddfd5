/** What a tool is, and what it is given to work with. */
import type { CallToolResult, ToolAnnotations } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { ApiClient } from "../client/api.ts";
import type { Bounds } from "./bounds.ts";

/** Many clients give up on a call after a minute. One that ends sooner can still say what happened. */
const DEFAULT_RUN_SECONDS = 50;

export interface Call {
  /** Holds the caller's key. */
  api: ApiClient;
  bounds: Bounds | undefined;
  /** Aborted when the client cancels the call, or goes away. */
  signal: AbortSignal;
  /** Sets what progress notifications say. */
  report(status: () => string): void;
  /** For work that goes on by itself: fails with `excuse` rather than outlast the client's patience. */
  inTime<T>(work: Promise<T>, excuse: () => string): Promise<T>;
  /** Notes a sandbox that should not outlive the session. */
  adopt(sandboxId: string): void;
}

export type Content = CallToolResult["content"];

export interface Tool<Input extends z.ZodObject = z.ZodObject> {
  name: string;
  title: string;
  description: string;
  /** Strict, so that a misspelt limit is refused rather than dropped. */
  inputSchema: Input;
  annotations: ToolAnnotations;
  run(input: z.output<Input>, call: Call): Promise<string | Content>;
}

export function defineTool<Input extends z.ZodObject>(tool: Tool<Input>): Tool {
  return tool;
}

export const SandboxRef = z.string().trim().min(1).max(128).describe("The sandbox's id, or its name.");

export const Path = z
  .string()
  .min(1)
  .max(4096)
  .describe("A path in the sandbox. A relative one starts at the home folder, usually /home/user.");

export const RunSeconds = z.int().min(1).max(3600).default(DEFAULT_RUN_SECONDS);

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}
