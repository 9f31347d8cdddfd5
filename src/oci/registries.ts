/** Finds images in registries, for teams, by the operator's settings. */
import { LRUCache } from "lru-cache";
import { invalid } from "../errors.ts";
import type { RuleSet } from "../gate/charter.ts";
import type { Egress } from "../gate/endpoint.ts";
import type { RegistryOptions } from "../options.ts";
import {
  DOCKER_HUB,
  type Mirror,
  NO_REGISTRY,
  parseMirror,
  parseRegistryUrl,
  portOf,
} from "../registry-hosts.ts";
import type { Secrets } from "../teams/secrets.ts";
import { DIGEST, verify } from "./digests.ts";
import { Manifest, parseDocument } from "./documents.ts";
import { Fetcher } from "./fetcher.ts";
import type { Login, OciImage } from "./image.ts";
import { credentialsOf } from "./logins.ts";
import { imageOfManifest } from "./manifests.ts";
import { parseReference, type Reference } from "./reference.ts";
import { Repository, type RepositoryParts } from "./repository.ts";
import { Transport } from "./transport.ts";

const DOCKER_HUB_API = "registry-1.docker.io";
const PATIENCE = { stallMs: 30_000, firstRetryMs: 250 };
const MAX_PAUSES = 256;

interface Parts extends RegistryOptions {
  egress: Egress;
  ruleSetsOf: (teamId: string) => RuleSet[];
  secrets: Pick<Secrets, "loginFor">;
  patience?: typeof PATIENCE;
}

interface Client {
  transport: Transport;
  pauses: LRUCache<string, number>;
}

export class Registries {
  readonly #parts: Parts;
  readonly #trusted: URL[];
  readonly #mirrors: Mirror[];
  /** By team. */
  readonly #clients = new Map<string, Client>();

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#trusted = (parts.registry ?? []).map(parseRegistryUrl);
    this.#mirrors = (parts.registryMirror ?? []).map(parseMirror);
  }

  /** Fails with `invalid_argument`, saying why. */
  parse(text: string): Reference {
    const { defaultRegistry = DOCKER_HUB } = this.#parts;
    return parseReference(text, defaultRegistry === NO_REGISTRY ? undefined : defaultRegistry);
  }

  /** Nothing if it is malformed, or is short and there is no default registry. */
  parseIfImage(text: string): Reference | undefined {
    try {
      return this.parse(text);
    } catch {
      return undefined;
    }
  }

  /** Fetches the manifest and the configuration. Each layer is fetched when it is opened. */
  async resolve(
    teamId: string,
    reference: Reference,
    { signal, login }: { signal: AbortSignal; login?: Login | undefined },
  ): Promise<OciImage> {
    const { registry, version } = reference;
    if (login && login.type !== "registry" && reference.isShort)
      throw invalid(
        `The image's name has no registry, and a cloud's keys are not sent to ${registry} unasked. Put the registry's host in front.`,
      );
    const { transport, pauses } = this.#clientOf(teamId);
    const mirrors = this.#mirrors.filter((mirror) => mirror.registry === registry);
    const places = [
      ...mirrors.map(({ url }) => ({ url, isTrusted: true })),
      { ...this.#locate(registry), credentials: this.#credentials(teamId, registry, login) },
    ];
    const repositories = places.map((place) => new Repository({ transport, reference, ...place }));
    const { firstRetryMs } = this.#parts.patience ?? PATIENCE;
    const fetcher = new Fetcher({ repositories, pauses, firstRetryMs, signal });
    const manifest = await fetcher.document("manifests", version, (bytes, claimed = "") => {
      const what = "The image's manifest";
      // The first format's digest is not that of its bytes, and it is refused in better words later.
      if (parseDocument(what, Manifest, bytes).schemaVersion === 1) return;
      const digest = [version, claimed].find((each) => DIGEST.test(each));
      if (digest) verify(what, bytes, { digest });
    });
    return imageOfManifest(manifest, fetcher);
  }

  close(): void {
    for (const { transport } of this.#clients.values()) transport.close();
  }

  #locate(registry: string): { url: URL; isTrusted: boolean } {
    const host = registry === DOCKER_HUB ? DOCKER_HUB_API : registry;
    const trusted = this.#trusted.find((url) => [url.host, `${url.hostname}:${portOf(url)}`].includes(host));
    return { url: trusted ?? new URL(`https://${host}`), isTrusted: trusted !== undefined };
  }

  #credentials(teamId: string, registry: string, login: Login | undefined): RepositoryParts["credentials"] {
    if (login) return (signal) => credentialsOf(login, this.#clientOf(teamId).transport, signal);
    const stored = this.#parts.secrets.loginFor(teamId, registry);
    return stored === undefined ? undefined : () => Promise.resolve(stored);
  }

  #clientOf(teamId: string): Client {
    const { egress, ruleSetsOf, patience: { stallMs } = PATIENCE } = this.#parts;
    if (!this.#clients.has(teamId)) {
      const urls = [...this.#trusted, ...this.#mirrors.map(({ url }) => url)];
      const trustedOrigins = new Set(urls.map(({ origin }) => origin));
      this.#clients.set(teamId, {
        transport: new Transport({ egress, ruleSets: () => ruleSetsOf(teamId), trustedOrigins, stallMs }),
        pauses: new LRUCache({ max: MAX_PAUSES }),
      });
    }
    return this.#clients.get(teamId)!;
  }
}
