/** Links each of a team's events to the one before, so that an edit, a removal or a reordering shows. */
import { createHash } from "node:crypto";
import type { Selectable } from "kysely";
import type { Store } from "../store/store.ts";
import type { Tables } from "../store/tables.ts";

const BATCH = 200;

const FORMAT_VERSION = 1;

const sha256 = (text: string): string => createHash("sha256").update(text).digest("hex");

/** Leaves out the row's id, so a chain can move to another store, and hashes `data` apart, so it can be erased. */
function hashEvent(
  previous: string,
  { team_id, sandbox_id, type, at, data }: Selectable<Tables["events"]>,
): string {
  return sha256(JSON.stringify([FORMAT_VERSION, previous, team_id, sandbox_id, type, at, sha256(data)]));
}

/** Hashes every event that has no hash yet. Events are sealed in order, so those are the newest. */
export async function sealEvents(store: Store): Promise<void> {
  const events = store.sql.selectFrom("events");
  const lastSealed = events
    .select(["id", "hash"])
    .where("hash", "is not", null)
    .orderBy("id", "desc")
    .limit(1);
  const heads = new Map<string, string>();

  for (let after = (await store.read(lastSealed))[0]?.id ?? 0; ;) {
    const batch = await store.read(events.selectAll().where("id", ">", after).orderBy("id").limit(BATCH));
    const updates = [];
    for (const event of batch) {
      const previous =
        heads.get(event.team_id) ??
        (await store.read(lastSealed.where("team_id", "=", event.team_id)))[0]?.hash;
      const hash = hashEvent(previous ?? "", event);
      heads.set(event.team_id, hash);
      updates.push(store.sql.updateTable("events").set({ hash }).where("id", "=", event.id));
      after = event.id;
    }
    if (updates.length > 0) await store.write(...updates);
    if (batch.length < BATCH) return;
  }
}
