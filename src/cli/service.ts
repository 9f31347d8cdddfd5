/** `glovebox service`. */
import { query, route } from "../client/paths.ts";
import type { Home } from "../home.ts";
import type { Service } from "../sdk/wire.ts";
import { locateSandbox } from "./references.ts";
import type { TeamOptions } from "./team-client.ts";
import { printJson, printLines, printList } from "./terminal.ts";

export interface LogOptions extends TeamOptions {
  bytes?: number;
}

export async function listServices(home: Home, sandbox: string, options: TeamOptions): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  await printList(
    await api.list<Service>(route`/sandboxes/${id}/services`),
    {
      NAME: ({ name }) => name,
      PID: ({ pid }) => String(pid ?? ""),
      USER: ({ user }) => user,
      COMMAND: ({ command }) => command,
    },
    options,
  );
}

export async function printLog(
  home: Home,
  sandbox: string,
  name: string,
  options: LogOptions,
): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  const path = route`/sandboxes/${id}/services/${name}/logs` + query({ bytes: options.bytes });
  const { text } = await api.call<{ text: string }>("GET", path);
  if (options.json) return printJson({ text });
  await printLines(text === "" ? [] : text.replace(/\r?\n$/, "").split(/\r?\n/));
}
