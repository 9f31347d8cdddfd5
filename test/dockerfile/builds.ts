/** Building a Dockerfile through the API, and looking into the result. */
import { randomUUID } from "node:crypto";
import { Sandbox } from "e2b";
import { until } from "../support/deadlines.ts";
import { send } from "../support/http.ts";
import { type Entries, tarOf } from "../support/registry-images.ts";
import type { TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";

export interface BuildOptions {
  name?: string;
  files?: Entries;
  args?: Record<string, string>;
  target?: string;
  startCmd?: string;
  readyCmd?: string;
}

export async function start(server: TestServer, text: string, options: BuildOptions = {}) {
  const { name = `t-${randomUUID()}`, files, args, target, ...commands } = options;
  const { buildID } = (await server.api("POST", "/v3/templates", { json: { name } })).body;
  const filesHash = files && randomUUID();
  if (files) {
    const { url } = (await server.api("GET", `/templates/${name}/files/${filesHash}`)).body;
    await send("PUT", server.url + new URL(url).pathname, { body: await tarOf(files) });
  }
  const path = `/templates/${name}/builds/${buildID}`;
  const json = { fromDockerfile: { text, filesHash, args, target }, ...commands };
  return { name, path, reply: await server.api("POST", `/v2${path}`, { json }) };
}

/** `failure` is absent if it was built. */
export async function attempt(server: TestServer, text: string, options: BuildOptions = {}) {
  const { name, path } = await start(server, text, options);
  const { logEntries, reason } = await until(
    "the build to end",
    async () => {
      const { body } = await server.api("GET", `${path}/status`);
      return ["ready", "error"].includes(body.status) ? body : undefined;
    },
    Infinity,
  );
  const log: string[] = logEntries.map(({ message }: { message: string }) => message);
  return { name, log, failure: reason?.message as string | undefined };
}

export async function build(server: TestServer, text: string, options: BuildOptions = {}) {
  const built = await attempt(server, text, options);
  if (built.failure) throw new Error(built.failure);
  return built;
}

/** The lines that the command prints in a new sandbox. */
export async function inside(server: TestServer, template: string, command: string, user?: string) {
  const sandbox = await Sandbox.create(template, { ...server.sdk, allowInternetAccess: false });
  return (await sh(sandbox, command, { user }).finally(() => sandbox.kill())).split("\n");
}
