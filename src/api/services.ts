/** What the API is given to work with. */
import type { Logger } from "pino";
import type { Builds } from "../builds/builds.ts";
import type { Uploads } from "../builds/uploads.ts";
import type { Home } from "../home.ts";
import type { Host } from "../host/host.ts";
import type { Templates } from "../images/image.ts";
import type { LayerCache } from "../layers/cache.ts";
import type { Layers } from "../layers/layers.ts";
import type { Ledger } from "../ledger/ledger.ts";
import type { Records } from "../sandboxes/records.ts";
import type { Sandboxes } from "../sandboxes/sandboxes.ts";
import type { Snapshots } from "../sandboxes/snapshots.ts";
import type { Store } from "../store/store.ts";
import type { Policies } from "../teams/policies.ts";
import type { Secrets } from "../teams/secrets.ts";
import type { Teams } from "../teams/teams.ts";
import type { Catalogue } from "../templates/catalogue.ts";
import type { Sources } from "../templates/sources.ts";
import type { Warmth } from "../templates/warmth.ts";
import type { Keepers } from "../volumes/keepers.ts";
import type { Volumes } from "../volumes/volumes.ts";
import type { Site } from "./previews/site.ts";

export interface Services extends Site {
  sandboxes: Sandboxes;
  snapshots: Snapshots;
  layers: Layers;
  volumes: Volumes;
  keepers: Keepers;
  store: Store;
  home: Home;
  teams: Teams;
  policies: Policies;
  secrets: Secrets;
  templates: Templates;
  catalogue: Catalogue;
  sources: Sources;
  warmth: Warmth;
  cache: LayerCache;
  builds: Builds;
  uploads: Uploads;
  records: Records;
  ledger: Ledger;
  host: Host;
  log: Logger;
  /** Opens the `/control` routes. */
  controlToken: string;
  stop(options: { killSandboxes: boolean }): void;
}
