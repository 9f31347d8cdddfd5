/** The server of one machine. A cluster's two kinds are in `cluster/`. */
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { assemble, BUILT, openLog, startHosting } from "./assembly.ts";
import { openBlobs } from "./blobs/open.ts";
import { readConnection } from "./connection.ts";
import { type Home, prepareHome } from "./home.ts";
import { RESERVE_BYTES } from "./host/working-copies.ts";
import { RECIPES } from "./images/recipe.ts";
import { openTemplates } from "./images/templates.ts";
import { Ledger } from "./ledger/ledger.ts";
import { localKey, shareWithLocalUsers } from "./local-access.ts";
import { openMachine } from "./machine.ts";
import type { ServerOptions } from "./options.ts";
import { enforceRetention } from "./retention.ts";
import { openPorts, running, type RunningServer } from "./serving.ts";
import { lockForServer } from "./store/lock.ts";
import { openStore } from "./store/open.ts";
import type { Store } from "./store/store.ts";
import { Vault } from "./teams/vault.ts";
import { Teardown } from "./teardown.ts";
import { meterKeptStorage } from "./usage/kept-storage.ts";

export { mostSandboxes } from "./host/capacity.ts";
export type { LaneCheck } from "./host/lane-check.ts";
export { PID_SHARE } from "./lanes/cgroups/tree.ts";
export type { GpuSurvey } from "./lanes/gpu/survey.ts";
export { checkGpus, checkLanes } from "./machine.ts";

export async function startServer(home: Home, options: ServerOptions): Promise<RunningServer> {
  const [teardown, log] = [new Teardown(), openLog()];
  let opened: Store | undefined;
  try {
    prepareHome(home);
    teardown.add(lockForServer(home.serverLock, home.root));
    const store = (opened = await openStore({ folder: home.store, built: BUILT, log }, options.database));
    teardown.add(() => store.close());
    const ledger = await Ledger.open(store, join(home.store, "ledger-key.json"), log);
    teardown.add(() => ledger.seal());
    const vault = await Vault.open(store, join(home.store, "master-key.json"));
    const templates = openTemplates(home, { recipes: RECIPES, log });
    const footing = { home, options, log, teardown, store, ledger, vault, templates };
    const parts = await assemble({
      ...footing,
      passesKey: vault.tokenFor("passes"),
      openBlobs: (trust) =>
        openBlobs(options.blobStore, { defaultFolder: home.blobs, reserveBytes: RESERVE_BYTES, trust }),
      openHost: (own) => openMachine(footing, own),
    });

    await startHosting(parts, () => {
      const chores = [meterKeptStorage(parts), enforceRetention(parts, options)];
      teardown.add(() => Promise.all(chores.map((chore) => chore.close())));
    });
    await parts.webhooks.load();
    await parts.webhooks.deliver();
    parts.purge.resume();

    const apiKey = await localKey(parts, readConnection(home, 0)?.apiKey);
    const { connection, begin } = await openPorts(parts, options, teardown, {
      controlToken: randomBytes(24).toString("hex"),
      metricsToken: vault.tokenFor("metrics"),
    });
    begin();
    shareWithLocalUsers(parts, { ...connection, apiKey });
    if (options.gpus?.length && parts.host.cards().length === 0)
      log.warn('--gpus is set, and no card can be lent. "glovebox doctor" says why.');
    log.info({ url: connection.url, sandboxes: parts.sandboxes.all().length }, "listening");
    return running(parts, options, teardown, connection.url);
  } catch (error) {
    opened?.stopWaiting();
    await teardown.run();
    throw error;
  }
}
