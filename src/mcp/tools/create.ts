/** `create_sandbox`. */
import { Readable } from "node:stream";
import { z } from "zod";
import { isNotFound, linesOf, RefusedError } from "../../client/http.ts";
import { route } from "../../client/paths.ts";
import { SandboxClient } from "../../client/sandbox.ts";
import { ALL_TRAFFIC } from "../../e2b-constants.ts";
import { GloveboxError, invalid } from "../../errors.ts";
import { covers, INTERPRETER_TEMPLATE, narrow, PLAIN_TEMPLATE } from "../bounds.ts";
import { describe, type Detail, leaseOf, metadataFor, snapshotReference, withSandbox } from "../reach.ts";
import { type Call, counted, defineTool } from "../tool.ts";

/** A create is refused past the team's quota on lifetime, where a renewal is only cut short. So it asks for little. */
export const FIRST_LEASE_SECONDS = 60;

const Name = z.string().trim().min(1).max(256);

export const createSandbox = defineTool({
  name: "create_sandbox",
  title: "Create a sandbox",
  description:
    "Start an isolated Linux computer, and get the id that the other tools need. Usually no arguments are needed: " +
    "it has Debian with Python (pandas, NumPy, matplotlib), Node, git, a C compiler and sudo, and run_code works in it. " +
    "Files and processes last between calls, so use one sandbox for the whole job.",
  inputSchema: z.strictObject({
    name: Name.optional().describe("A name to use in place of the id: letters, digits, _ . and -."),
    template: Name.optional().describe(
      `Default "${INTERPRETER_TEMPLATE}". "${PLAIN_TEMPLATE}" starts faster, but lacks run_code and the data libraries, ` +
        'as do images such as "node:22".',
    ),
    snapshot: Name.optional().describe("Start from what snapshot_sandbox saved, in place of a template."),
    lane: Name.optional().describe(
      'How it is isolated: "container", "gvisor" or "microvm". "isolate" has only files and run_code in JavaScript ' +
        "or TypeScript. Leave it out unless the user asks.",
    ),
    cpus: z.int().min(1).max(1024).optional(),
    memory_mib: z.int().min(1).max(1e7).optional(),
    allowed_hosts: z
      .array(z.string().max(300))
      .max(256)
      .optional()
      .describe(
        'The only hosts that it may reach, such as ["pypi.org", "*.pythonhosted.org"]. [] means no network. ' +
          "It cannot be changed later. Default: all that the user allows, or else the snapshot's hosts or the public internet.",
      ),
    secrets: z
      .record(z.string().regex(/^[A-Za-z_]\w*$/), z.string().regex(/^[^{}]{1,256}$/))
      .optional()
      .describe(
        'Secrets that the user has stored, as {"VARIABLE": "secret-name"}. The variable holds a placeholder, which ' +
          "becomes the real value in the headers of HTTPS requests to the secret's hosts.",
      ),
    timeout_seconds: z
      .int()
      .min(1)
      .max(86_400)
      .default(3600)
      .describe("It ends once no tool has used it for this long."),
    keep: z
      .boolean()
      .default(false)
      .describe(
        "Set it if the user wants the work to outlast this conversation. At its timeout the sandbox then stops but " +
          "keeps its files, and any tool starts it again.",
      ),
  }),
  annotations: { readOnlyHint: false, destructiveHint: false, idempotentHint: false, openWorldHint: false },

  async run(input, call) {
    const { name, snapshot, keep, timeout_seconds: lease } = input;
    if (snapshot && input.template) throw invalid("Give template or snapshot, not both.");
    const references = Object.entries(input.secrets ?? {}).map(([variable, secret]) => [
      variable,
      `\${e2b.secrets.${secret.toLowerCase()}}`,
    ]);
    const { template, lane, gpu, cpu, memory, disk, env, allow, policy, secrets } = narrow(call.bounds, {
      template: input.template,
      lane: input.lane?.toLowerCase(),
      cpu: input.cpus,
      memory: input.memory_mib,
      allow: input.allowed_hosts,
      secrets: input.secrets && Object.fromEntries(references),
    });
    const languages = await languagesOf(call, lane);
    const templateID = snapshot
      ? await findSnapshot(call, snapshot)
      : await provide(call, template ?? (languages ? PLAIN_TEMPLATE : INTERPRETER_TEMPLATE), lane);

    call.report(() => "Starting the sandbox");
    const created = await SandboxClient.create(call.api, {
      templateID,
      name,
      lane,
      gpu,
      cpuCount: cpu,
      memoryMB: memory,
      diskSizeMB: disk,
      envVars: { ...env, ...secrets },
      // An empty list is sent too, since one that is left out would be the snapshot's.
      network: {
        allowPublicTraffic: false,
        policy,
        ...(allow && { allowOut: allow, denyOut: [ALL_TRAFFIC] }),
      },
      metadata: metadataFor(call.bounds, lease),
      timeout: Math.min(lease, FIRST_LEASE_SECONDS),
      ...(keep && { autoPause: true, autoPauseMemory: false }),
    }).catch((error: unknown) => {
      const isTaken =
        error instanceof RefusedError && error.reason === 409 && / exists, /.test(error.message);
      throw isTaken ? nameTaken(name!) : error;
    });
    if (created.opened.created === false) throw nameTaken(name!);

    const detail = await welcome(call, created.id);
    const variables = Object.keys(secrets ?? {});
    return [
      `Created ${describe(detail)}.`,
      languages && `It has no commands, only files and run_code in ${languages.join(" or ")}.`,
      networkOf(detail),
      variables.length > 0 && `Variables that stand for secrets: ${variables.join(", ")}.`,
      fateOf(detail),
    ]
      .filter(Boolean)
      .join("\n");
  },
});

/** Gives a new sandbox its full timeout, unless the call was cancelled and so no one will learn its id. */
export async function welcome(call: Call, id: string): Promise<Detail> {
  if (call.signal.aborted) await call.api.call("DELETE", route`/sandboxes/${id}`);
  return withSandbox(call, id, async (_sandbox, detail) => {
    if (detail.lifecycle.onTimeout === "kill") call.adopt(id);
    return detail;
  });
}

function nameTaken(name: string): GloveboxError {
  return new GloveboxError(
    "already_exists",
    `A sandbox named "${name}" exists already. Choose another name or, if list_sandboxes shows it, just use it.`,
  );
}

/** Only a lane that has no processes lists any. */
async function languagesOf({ api }: Call, name: string | undefined): Promise<string[] | undefined> {
  if (!name) return undefined;
  const { lanes } = await api.call<{ lanes: { name: string; languages?: string[] }[] }>(
    "GET",
    "/capabilities",
  );
  return lanes.find((lane) => lane.name === name)?.languages;
}

async function findSnapshot({ api, bounds }: Call, name: string): Promise<string> {
  const path = route`/snapshots/${snapshotReference(name, bounds)}`;
  const { buildID, names } = await api
    .call<{ buildID: string; names: string[] }>("GET", path)
    .catch((error: unknown) => {
      if (!isNotFound(error)) throw error;
      throw invalid(`There is no snapshot "${name}". list_sandboxes shows those that you can use.`);
    });
  if (bounds && !names.some((each) => each === snapshotReference(each, bounds)))
    throw invalid(`The snapshot "${name}" was not made under the limits that the user has set for you.`);
  return names[0] ?? buildID;
}

/** A build or a pull goes on in the server, whether or not this waits for it. */
async function provide(call: Call, templateID: string, lane: string | undefined): Promise<string> {
  const request = JSON.stringify({ templateID, lane, refresh: false });
  const response = await call.api.send("POST", "/pulls", Readable.from([request]));
  let latest = "starting";
  call.report(() => `Preparing ${templateID}: ${latest}`);
  const follow = async (): Promise<void> => {
    for await (const lines of linesOf(response))
      for (const line of lines) {
        const { progress, error } = JSON.parse(line) as { progress?: string; error?: RefusedError };
        if (error) throw new RefusedError(error);
        latest = progress ?? latest;
      }
  };
  const otherwise = `, or pass template "${PLAIN_TEMPLATE}", which is ready and has everything but run_code and the data libraries`;
  const excuse = (): string =>
    `The template ${templateID} is being prepared for its first use (${latest}). That takes a few minutes, and goes on. ` +
    `Call create_sandbox again to wait for it${call.bounds?.template ? "" : otherwise}.`;
  await call.inTime(follow(), excuse).finally(() => response.destroy());
  return templateID;
}

/** A snapshot that was made elsewhere may close its network in any of the API's ways. */
function networkOf({ allowInternetAccess, network: { allowOut, denyOut, policy } }: Detail): string {
  const isClosed =
    allowInternetAccess === false ||
    (denyOut ? denyOut.some((rule) => covers(rule, "*")) : allowOut?.length === 0);
  if (isClosed && !allowOut?.length) return "Network: none.";
  const reach = isClosed ? `only ${allowOut!.join(", ")}` : "the public internet";
  return `Network: ${reach}${policy ? `, as far as the policy "${policy}" allows` : ""}.`;
}

function fateOf(detail: Detail): string {
  const lease = leaseOf(detail);
  const time = lease % 60 === 0 ? counted(lease / 60, "minute") : counted(lease, "second");
  return detail.lifecycle.onTimeout === "kill"
    ? `It ends, and its files are lost, after ${time} without a tool call.`
    : `It stops after ${time} without a tool call, and keeps its files until kill_sandbox.`;
}
