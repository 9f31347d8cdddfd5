/** `glovebox link`. */
import { route } from "../client/paths.ts";
import type { Home } from "../home.ts";
import type { PreviewLink } from "../sdk/wire.ts";
import { completeId, locateSandbox } from "./references.ts";
import type { TeamOptions } from "./team-client.ts";
import { note, printJson, printLines, printList, report } from "./terminal.ts";

export interface CreateLinkOptions extends TeamOptions {
  /** Seconds. */
  expiresIn?: number;
}

export async function createLink(
  home: Home,
  sandbox: string,
  port: number,
  options: CreateLinkOptions,
): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  const link = await api.call<PreviewLink>("POST", route`/sandboxes/${id}/links`, {
    port,
    expiresIn: options.expiresIn,
  });
  if (options.json) return printJson(link);
  await printLines([link.url]);
  note(`The link expires at ${link.expiresAt}. "glovebox link rm ${sandbox} ${link.linkID}" revokes it.`);
}

export async function listLinks(home: Home, sandbox: string, options: TeamOptions): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  await printList(
    await api.list<PreviewLink>(route`/sandboxes/${id}/links`),
    {
      ID: ({ linkID }) => linkID,
      PORT: ({ port }) => String(port),
      EXPIRES: ({ expiresAt }) => expiresAt,
      URL: ({ url }) => url,
    },
    options,
  );
}

export async function removeLink(
  home: Home,
  sandbox: string,
  link: string,
  options: TeamOptions,
): Promise<void> {
  const { api, id } = await locateSandbox(home, sandbox, options);
  const linkID = await completeId(link, async () =>
    (await api.list<PreviewLink>(route`/sandboxes/${id}/links`)).map((each) => ({ id: each.linkID })),
  );
  await api.call("DELETE", route`/sandboxes/${id}/links/${linkID}`);
  await report(options, { sandboxID: id, linkID, removed: true }, `Revoked the link ${linkID}.`);
}
