/** `glovebox gpu`. */
import { route } from "../client/paths.ts";
import { GloveboxError } from "../errors.ts";
import type { Home } from "../home.ts";
import { TeamClient } from "./team-client.ts";
import { formatPercent, type JsonOption, printList, report } from "./terminal.ts";

interface Card {
  cardID: string;
  lane: string;
  model: string;
  state: string;
  sandboxID?: string;
  reason?: string;
  busyFraction?: number;
}

export async function listCards(home: Home, options: JsonOption): Promise<void> {
  const api = await TeamClient.forOperator(home);
  await printList(
    await api.call<Card[]>("GET", "/control/gpus"),
    {
      CARD: ({ cardID }) => cardID,
      MODEL: ({ model }) => model,
      LANE: ({ lane }) => lane,
      STATE: ({ state }) => state,
      BUSY: ({ busyFraction }) => formatPercent(busyFraction),
      SANDBOX: ({ sandboxID }) => sandboxID ?? "",
      REASON: ({ reason }) => reason?.replaceAll(/\s+/g, " ") ?? "",
    },
    options,
  );
}

export async function retryCard(home: Home, card: string, options: JsonOption): Promise<void> {
  const api = await TeamClient.forOperator(home);
  const cleaned = await api.call<Card>("POST", route`/control/gpus/${card}/retry`);
  const { cardID, reason } = cleaned;
  if (reason) throw new GloveboxError("misconfigured", `The card ${cardID} stays quarantined. ${reason}`);
  await report(options, cleaned, `The card ${cardID} is clean.`);
}
