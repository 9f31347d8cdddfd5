/** What a cluster's hosts and API replicas both do: enrol, keep their lease, and follow what the others change. */
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import type { SecureContext } from "node:tls";
import type { Client } from "pg";
import type { Logger } from "pino";
import { type Assembly, type Footing, openLog, type Sharing } from "../assembly.ts";
import { Chore } from "../chore.ts";
import { hasCode } from "../errors.ts";
import { type Home, prepareHome } from "../home.ts";
import { RECIPES } from "../images/recipe.ts";
import { openTemplates } from "../images/templates.ts";
import type { RunningServer } from "../serving.ts";
import { lockForServer } from "../store/lock.ts";
import { isGone, type Teams } from "../teams/teams.ts";
import { Teardown } from "../teardown.ts";
import { Changes, type Loaders } from "./state/changes.ts";
import { withClient } from "./state/database.ts";
import { SharedImages } from "./state/images.ts";
import { LayerCopies, SharedChunks } from "./state/layers.ts";
import { enrol, type Enrolment, Presence } from "./state/presence.ts";
import { ClusterQuotas } from "./state/quotas.ts";
import { SharedRecordings } from "./state/recordings.ts";
import type { BlobStores } from "./state/regions.ts";
import type { MemberState } from "./state/schema.ts";
import { openSharedStore, type SharedStore } from "./state/store.ts";
import { shareVolumes } from "./state/volumes.ts";

const BUDGET_LOOK_MS = 2000;

export interface Run {
  home: Home;
  log: Logger;
  teardown: Teardown;
  /** For its own port. It is the same in each run of a process, so that clients need not notice a new one. */
  controlToken: string;
  /** Set once the cluster has given this process up for lost. */
  isDismissed: boolean;
  /** Present once it has enrolled. */
  dismiss?: () => void;
}

/** A member that is dismissed starts again, and so takes what the record now says for the truth. */
export async function runMember(
  home: Home,
  start: (run: Run) => Promise<RunningServer>,
): Promise<RunningServer> {
  const log = openLog();
  const controlToken = randomBytes(24).toString("hex");
  const closing = new AbortController();
  const begin = async (): Promise<{ run: Run; server: RunningServer }> => {
    const run = { home, log, controlToken, teardown: new Teardown(), isDismissed: false };
    try {
      prepareHome(home);
      run.teardown.add(lockForServer(home.serverLock, home.root));
      return { run, server: await start(run) };
    } catch (error) {
      await run.teardown.run();
      if (!closing.signal.aborted && (run.isDismissed || hasCode(error, "database_unavailable")))
        return begin();
      throw error;
    }
  };
  let current = await begin();
  const closed = (async () => {
    for (
      await current.server.closed;
      current.run.isDismissed && !closing.signal.aborted;
      await current.server.closed
    ) {
      // It may wait for the cluster without end.
      const next = await Promise.race([begin(), once(closing.signal, "abort").then(() => undefined)]);
      if (!next) return;
      current = next;
    }
  })();
  const close = (): Promise<void> => {
    closing.abort();
    current.run.teardown.ask();
    return closed;
  };
  return { url: current.server.url, closed, close };
}

export interface Admittance {
  databaseUrl: string;
  /** Makes or checks the schema, and says who this member is. */
  prepare(client: Client): Promise<Omit<Enrolment, "incarnation">>;
  openStores(store: SharedStore, trust: () => SecureContext): Promise<BlobStores>;
}

export class Member {
  readonly enrolment: Enrolment;
  readonly store: SharedStore;
  readonly presence: Presence;
  readonly changes: Changes;
  readonly images: SharedImages;
  readonly recordings: SharedRecordings;
  readonly #run: Run;
  readonly #admittance: Admittance;
  #stores!: BlobStores;

  private constructor(
    run: Run,
    admittance: Admittance,
    parts: Pick<Member, "enrolment" | "store" | "presence" | "changes">,
  ) {
    const [{ home, log }, { store, enrolment }, stores] = [run, parts, (): BlobStores => this.#stores];
    this.#run = run;
    this.#admittance = admittance;
    this.enrolment = enrolment;
    this.store = store;
    this.presence = parts.presence;
    this.changes = parts.changes;
    const local = openTemplates(home, { recipes: RECIPES, log });
    this.images = new SharedImages({
      store,
      stores,
      local,
      folder: home.images,
      isGuest: !!enrolment.teamId,
      log,
    });
    this.recordings = new SharedRecordings(store, stores, home.recordings);
  }

  static async enter(run: Run, admittance: Admittance): Promise<Member> {
    const [{ log, teardown }, url] = [run, admittance.databaseUrl];
    const enrolment = await withClient(url, log, async (client) => {
      const entry = { ...(await admittance.prepare(client)), incarnation: randomUUID() };
      await enrol(client, entry);
      return entry;
    });
    const dismiss = (): void => {
      if (run.isDismissed) return;
      log.warn("the cluster has given this member up for lost, so it starts again");
      run.isDismissed = true;
      store.writer.resign();
      teardown.ask();
    };
    const store = await openSharedStore(url, enrolment, log, dismiss);
    run.dismiss = dismiss;
    const presence = new Presence(url, enrolment);
    presence.on("dismissed", dismiss).on("cutOff", (reason) => store.writer.reconnect(reason));
    teardown.add(
      () => store.close(),
      () => presence.close(),
    );
    return new Member(run, admittance, {
      enrolment,
      store,
      presence,
      changes: await Changes.open(store, log),
    });
  }

  get stores(): BlobStores {
    return this.#stores;
  }

  /** Its part of what `assemble` needs. */
  footing(
    more: Pick<Sharing, "isRecorder" | "purge">,
  ): Pick<Footing, (keyof Run & keyof Footing) | "store" | "templates" | "openBlobs" | "share"> {
    const [{ store, enrolment, images }, { home, log, teardown }] = [this, this.#run];
    const share = (teams: Teams): Sharing => {
      const quotas = new ClusterQuotas(
        store,
        teams,
        enrolment.role === "host" ? enrolment.region : undefined,
        log,
      );
      return {
        chunks: new SharedChunks(store, () => this.#stores),
        layers: new LayerCopies(store, this.changes, (id) => images.share(id)),
        volumes: shareVolumes(store),
        recordings: this.recordings,
        quotas,
        storedBytes: (teamId) => quotas.checkStoredBytes(teamId),
        ...more,
      };
    };
    const openBlobs: Footing["openBlobs"] = async (trust) =>
      (this.#stores = await this.#admittance.openStores(store, trust)).own;
    return { home, log, teardown, store, templates: images.templates, openBlobs, share };
  }

  /** From now on, the parts are kept in step with the database. */
  async follow(parts: Assembly, more: Loaders): Promise<void> {
    const {
      teams,
      vault,
      keys,
      secrets,
      policies,
      layers,
      catalogue,
      snapshots,
      volumes,
      budgets,
      metering,
    } = parts;
    const loaders: Loaders = {
      regions: () => this.#stores.load(),
      teams: (id) => teams.load(id),
      team_keys: (id) => vault.load(id),
      api_keys: (id) => keys.load(id),
      secrets: (id) => secrets.load(id),
      policies: (id) => policies.load(id),
      layers: (id) => layers.load(id),
      templates: (id) => catalogue.load(id),
      snapshots: (id) => snapshots.load(id),
      volumes: (id) => volumes.load(id),
    };
    const onNews = (): void => void this.changes.catchUp();
    // News that came while the store was still reconnecting would otherwise be missed.
    this.presence.on("news", onNews).on("renewed", onNews);
    const sharingBudgets = new Chore(
      "share what teams have spent",
      BUDGET_LOOK_MS,
      this.#run.log,
      async () => {
        const limited = teams
          .all()
          .filter(
            (team) => !isGone(team) && (team.quotas.monthlyBudget ?? team.quotas.egressMB) !== undefined,
          );
        if (limited.length === 0 || !this.store.isReachable()) return;
        budgets.followCalendar();
        for (const { id } of limited) await metering.settle(id);
        await budgets.load(limited.map(({ id }) => id));
      },
    );
    this.#run.teardown.add(
      () => this.changes.follow(undefined),
      () => sharingBudgets.close(),
    );
    await this.changes.follow({ ...loaders, ...more });
  }

  async setState(state: MemberState, traits?: object): Promise<void> {
    const { tables, memberId } = this.store;
    const report = this.presence.report();
    const columns = {
      state,
      ...(traits && { traits: JSON.stringify(traits), report: JSON.stringify(report) }),
    };
    await this.store.write(tables.updateTable("members").set(columns).where("id", "=", memberId));
  }
}
