/** Makes a cluster of one machine's data folder. The folder becomes a host for just long enough to drain itself. */
import { randomUUID } from "node:crypto";
import { readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import type { Client } from "pg";
import type { Logger } from "pino";
import { BUILT, openLog } from "../../assembly.ts";
import { openBlobs } from "../../blobs/open.ts";
import { readConnection } from "../../connection.ts";
import { GloveboxError } from "../../errors.ts";
import { type Home, prepareHome } from "../../home.ts";
import { WorkingCopies } from "../../host/working-copies.ts";
import { Archive } from "../../layers/archive.ts";
import { builtInIdOf, stackOf } from "../../layers/stack.ts";
import type { ServerOptions } from "../../options.ts";
import { layersOfSeed, type Spare } from "../../sandboxes/sandbox.ts";
import { copyRows } from "../../store/copy.ts";
import { lockForServer } from "../../store/lock.ts";
import { isMember, openStore } from "../../store/open.ts";
import { CATCH_UP, DATABASE_LOCK, openPostgres } from "../../store/postgres/postgres.ts";
import type { Store } from "../../store/store.ts";
import { deriveKey, encrypt, Vault } from "../../teams/vault.ts";
import { Teardown } from "../../teardown.ts";
import type { MemberOptions } from "../options.ts";
import {
  checkCluster,
  installationIn,
  installationOf,
  migrateCluster,
  withClient,
} from "../state/database.ts";
import { blobsOf } from "../state/regions.ts";
import { LOCAL_KEY } from "../state/secrets.ts";
import { startHost } from "./host.ts";
import { writeMembership } from "./membership.ts";
import type { HostParts } from "./parts.ts";

/** Safe to repeat. `oldStore` is the blob store that the folder's server had. */
export async function importFolder(
  home: Home,
  options: MemberOptions,
  oldStore: ServerOptions["blobStore"],
): Promise<void> {
  if (!isMember(home)) await moveRecords(home, options, oldStore, openLog());
  const server = await startHost(
    home,
    { ...options, pool: 0, hostName: "import", drainOnStop: true },
    shareAll,
  );
  await server.close();
}

async function moveRecords(
  home: Home,
  options: MemberOptions,
  oldStore: ServerOptions["blobStore"],
  log: Logger,
): Promise<void> {
  const { database, clusterKey, region } = options;
  const [installation, id, teardown] = [
    installationOf(clusterKey),
    `h${deriveKey(clusterKey, "import").toString("hex", 0, 12)}`,
    new Teardown(),
  ];
  try {
    prepareHome(home);
    teardown.add(lockForServer(home.serverLock, home.root));
    const wasMoved = await withClient(database, log, async (client) => {
      if ((await installationIn(client)) !== installation) return false;
      if ((await client.query("SELECT FROM members WHERE id = $1", [id])).rowCount === 1) return true;
      throw new GloveboxError(
        "misconfigured",
        "A cluster has used that database already. Give --database an empty one.",
      );
    });
    if (!wasMoved) {
      const source = await openStore({ folder: home.store, built: BUILT, log }, undefined);
      teardown.add(() => source.close());
      await fetchAllLayers(home, source, oldStore, teardown);
      const target = await openPostgres(
        database,
        { id: `${installation}.${randomUUID()}`, mode: "create" },
        log,
      );
      await copyRows(source, target).finally(() => target.close());
      await withClient(database, log, (client) => becomeCluster(client, home, options, id));
    }
    writeMembership(home, { id, region, clusterId: await withClient(database, log, checkCluster) });
  } finally {
    await teardown.run();
  }
}

/** The cluster's blob store gets them afresh. */
async function fetchAllLayers(
  home: Home,
  store: Store,
  oldStore: ServerOptions["blobStore"],
  teardown: Teardown,
): Promise<void> {
  const blobs = openBlobs(oldStore, { defaultFolder: home.blobs, reserveBytes: 0, trust: undefined });
  const archive = new Archive(store, await Vault.open(store, join(home.store, "master-key.json")), blobs);
  const copies = new WorkingCopies(realpathSync(home.layers), BUILT);
  teardown.add(() => copies.close());
  for (const { id, team_id, archived_in } of await store.read(store.sql.selectFrom("layers").selectAll())) {
    if (copies.has(id) || archived_in === null) continue;
    if (archived_in !== blobs.location)
      throw new GloveboxError(
        "misconfigured",
        `The layer ${id} is only in the blob store ${archived_in}. Name that in the folder's config.toml.`,
      );
    await copies.unpack(id, archive.download({ id, teamId: team_id }));
  }
}

/** In one transaction. */
async function becomeCluster(
  client: Client,
  home: Home,
  { clusterKey, region, blobStore }: MemberOptions,
  id: string,
): Promise<void> {
  await client.query(`SELECT pg_advisory_lock(${DATABASE_LOCK})`);
  await client.query("BEGIN");
  await client.query("SELECT set_config('glovebox.host', $1, true), set_config('glovebox.store', $2, true)", [
    id,
    blobsOf(blobStore!).location,
  ]);
  await client.query(`${CATCH_UP}; DELETE FROM chunks; UPDATE layers SET archived_in = NULL`);
  await migrateCluster(client, 0);
  await client.query(
    `INSERT INTO members (id, role, name, region, incarnation, commits, state, is_settled, seen_at)
      VALUES ($1, 'host', 'import', $2, '', 0, 'stopped', false, glovebox_now())`,
    [id, region],
  );
  await client.query("INSERT INTO layer_copies SELECT id, $1 FROM layers", [id]);
  // What teams keep is metered by the steward.
  await client.query("UPDATE meters SET host_id = '' WHERE id IN (SELECT id FROM teams)");
  const secrets = [
    ...["authority.json", "ledger-key.json"].map((name) => [
      name,
      readFileSync(join(home.store, name), "utf8"),
    ]),
    [LOCAL_KEY, readConnection(home, 0)?.apiKey ?? ""],
  ];
  for (const [name, text] of secrets as [string, string][])
    await client.query("INSERT INTO cluster_secrets VALUES ($1, $2)", [
      name,
      encrypt(clusterKey, Buffer.from(text), name),
    ]);
  await client.query("UPDATE installation SET id = $1, has_served = true", [installationOf(clusterKey)]);
  await client.query("COMMIT");
}

async function shareAll({ snapshots, catalogue, layers, member }: HostParts): Promise<void> {
  const images = catalogue
    .all()
    .flatMap(({ builds }) => [...builds.values()].flatMap(({ image }) => image ?? []));
  const all: Spare[] = [
    ...snapshots.all().map(({ seed }) => seed),
    ...images.map((image) => ({ stack: stackOf(image) })),
  ];
  for (const each of all) {
    const builtInId = builtInIdOf(each.stack);
    if (builtInId) await member.images.publish(builtInId);
    await layers.share(each.stack, layersOfSeed(each));
  }
}
