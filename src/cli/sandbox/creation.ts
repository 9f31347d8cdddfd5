/** What `run` and `create` ask of a new sandbox. */
import type { ApiClient } from "../../client/api.ts";
import { ALL_TRAFFIC } from "../../e2b-constants.ts";
import { untilProvided } from "../provide.ts";

export interface VariableOptions {
  env?: Record<string, string>;
  envFile?: string[];
}

export interface CreationOptions extends VariableOptions {
  template: string;
  lane?: string;
  region?: string;
  gpu?: string;
  cpu?: number;
  /** MiB. */
  memory?: number;
  /** MiB. */
  disk?: number;
  allow?: string[];
  network: boolean;
  policy?: string;
}

/** A later file wins over an earlier one, and a flag over both. */
export async function variablesOf({ env, envFile = [] }: VariableOptions): Promise<Record<string, string>> {
  let variables = {};
  for (const file of envFile)
    variables = { ...variables, ...(await (await import("./env-file.ts")).readEnvFile(file)) };
  return { ...variables, ...env };
}

/** The body of a create, once its template is there. `secrets` are variables whose values refer to stored secrets. */
export async function createRequest(
  api: ApiClient,
  options: CreationOptions,
  secrets: Record<string, string> = {},
): Promise<object> {
  const { template, lane, allow, network, policy } = options;
  const variables = await variablesOf(options);
  // Every server has "base".
  if (template !== "base") await untilProvided(api, template, lane);
  return {
    templateID: template,
    envVars: { ...variables, ...secrets },
    network: { policy, ...((allow || !network) && { allowOut: allow, denyOut: [ALL_TRAFFIC] }) },
    cpuCount: options.cpu,
    memoryMB: options.memory,
    diskSizeMB: options.disk,
    lane,
    region: options.region,
    gpu: options.gpu,
  };
}
