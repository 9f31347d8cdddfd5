/** Pulls and builds as clients make them. */
import { readdirSync } from "node:fs";
import { Sandbox } from "e2b";
import { expect, onTestFinished } from "vitest";
import type { TestServer } from "../support/server.ts";

export interface PullOutcome {
  templateID?: string;
  error?: { error_code: string; message: string };
}

/** The last line of `POST /pulls`. */
export async function pull(
  server: TestServer,
  templateID: string,
  apiKey = server.sdk.apiKey,
): Promise<PullOutcome> {
  const { body } = await server.api("POST", "/pulls", {
    json: { templateID },
    headers: { "X-API-Key": apiKey },
  });
  return JSON.parse(body.trim().split("\n").at(-1));
}

/** What to expect of a pull that fails. */
export function refusal(code: string, message: RegExp) {
  return { error: expect.objectContaining({ error_code: code, message: expect.stringMatching(message) }) };
}

/** The sandbox is killed when the test ends. */
export async function createFrom(
  server: TestServer,
  template: string,
  apiKey = server.sdk.apiKey,
): Promise<Sandbox> {
  const sandbox = await Sandbox.create(template, { ...server.sdk, apiKey });
  onTestFinished(async () => {
    await sandbox.kill();
  });
  return sandbox;
}

/** Its output, and anything that it wrote to stderr. */
export async function outputOf(sandbox: Sandbox, command: string, user?: string): Promise<string> {
  const { stdout, stderr } = await sandbox.commands.run(command, { user });
  return (stdout + stderr).trim();
}

export function layerFolders(server: TestServer): string[] {
  return readdirSync(server.home.layers);
}
