/** The only way between sandboxes and any network. `docs/network.md` says what it decides, and why. */
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { createSecureContext, rootCertificates, type SecureContext } from "node:tls";
import type { Logger } from "pino";
import { ALL_TRAFFIC } from "../e2b-constants.ts";
import { GloveboxError, messageOf } from "../errors.ts";
import type { Network } from "../guest/network.ts";
import type { Image } from "../images/image.ts";
import type { GateOptions } from "../options.ts";
import { Authority } from "./authority.ts";
import type { Account, Charter } from "./charter.ts";
import { findDetour, judgeDnsServer, refusedChoice } from "./detour.ts";
import { Dialer } from "./dialer.ts";
import { Fence } from "./fence.ts";
import { GuestFiles } from "./guest-files.ts";
import type { GateParts } from "./parts.ts";
import { Policy } from "./policy.ts";
import { rehearsalParts } from "./rehearsal.ts";
import { Resolver } from "./resolver.ts";
import { SandboxGate } from "./sandbox-gate.ts";

export interface GateSettings extends GateOptions {
  authorityFile: string;
  /** For the layers that hold the gate's files. */
  layersFolder: string;
  /** Read at every connection, so it may be filled later. */
  ownPorts: ReadonlySet<number>;
  log: Logger;
}

const CLOSED: Charter = {
  ruleSets: [{ owner: "sandbox", allow: [], deny: [ALL_TRAFFIC] }],
  limits: {},
  headerRules: {},
  secrets: [],
  dnsServers: [],
};

export class Gate {
  /** What the operator has opened of the closed addresses. */
  readonly openings: string[];
  readonly hasProxy: boolean;
  readonly #parts: GateParts;
  readonly #files: GuestFiles;

  private constructor(settings: GateSettings, authority: Authority) {
    const { allowPrivate = [], dns = [], extraCa = [], mirror = {}, ownPorts, log } = settings;
    const extraCertificates = extraCa.flatMap(readCertificates);
    const mirrors = Object.values(mirror).map((text) => {
      const { hostname, port, protocol } = new URL(text);
      return `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
    });
    let context: SecureContext | undefined;
    // Loading the roots takes tens of milliseconds, and most servers never open TLS.
    const trust = (): SecureContext => (context ??= trustWith(extraCertificates));
    const fence = new Fence({ allowPrivate, mirrors, ownPorts });
    this.openings = [...allowPrivate, ...mirrors];
    this.hasProxy = settings.proxy !== undefined;
    this.#parts = {
      authority,
      trust,
      fence,
      resolver: new Resolver(dns, "/etc/hosts"),
      dialer: new Dialer(settings, fence, trust),
      connections: { open: 0, max: Math.floor(descriptorLimit() / 2) },
      log,
      rehearsing: (rehearsal) => rehearsalParts(this.#parts, { allowPrivate, mirrors, ownPorts }, rehearsal),
    };
    this.#files = new GuestFiles(
      settings.layersFolder,
      [authority.certificate, ...extraCertificates],
      mirror,
    );
  }

  static async open(settings: GateSettings): Promise<Gate> {
    return new Gate(settings, await Authority.open(settings.authorityFile));
  }

  /** For the server's own connections on a team's behalf. */
  get parts(): GateParts {
    return this.#parts;
  }

  /** The variables that make programs use the gate's files. */
  get environment(): Record<string, string> {
    return this.#files.environment;
  }

  /** The image with one more layer, which holds the resolver's address, the authorities and the mirrors. */
  furnish(image: Image): Promise<Image> {
    return this.#files.addTo(image);
  }

  /** Removes that layer, for the image with this owner. */
  unfurnish(ownerId: string): Promise<void> {
    return this.#files.forget(ownerId);
  }

  /** Fails if the charter's proxy or DNS servers cannot be used from this host. */
  async check({ egressProxy, dnsServers, ruleSets }: Charter): Promise<void> {
    const policy = new Policy(ruleSets);
    if (egressProxy) await findDetour(egressProxy, policy, this.#parts);
    for (const server of dnsServers) {
      const verdict = judgeDnsServer(server, policy, this.#parts);
      if (!verdict.isAllowed) throw refusedChoice("DNS server", server, verdict);
    }
  }

  attach(network: Network, charter: Charter, account: Account): SandboxGate {
    return new SandboxGate(this.#parts, network, charter, account);
  }

  /** Refuses everything, so that programs fail at once where with no gate they would wait. */
  attachClosed(network: Network): SandboxGate {
    return this.attach(network, CLOSED, { usedBytes: 0, report: () => undefined });
  }

  close(): void {
    this.#parts.resolver.close();
  }
}

function trustWith(extra: string[]): SecureContext {
  if (extra.length === 0) return createSecureContext();
  // Naming any authority replaces Node's own, and those that this variable adds.
  const { NODE_EXTRA_CA_CERTS: added } = process.env;
  return createSecureContext({
    ca: [...rootCertificates, ...extra, ...(added ? readCertificates(added) : [])],
  });
}

/** Only the certificates, as clean PEM: the file may hold a key too, and sandboxes get what this returns. */
function readCertificates(path: string): string[] {
  try {
    const content = readFileSync(path);
    const blocks = content.toString().match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
    return (blocks ?? [content]).map((block) => new X509Certificate(block).toString());
  } catch (cause) {
    throw new GloveboxError(
      "misconfigured",
      `Cannot read certificates from ${path} (${messageOf(cause)}). Give --extra-ca a PEM or DER file.`,
      { cause },
    );
  }
}

function descriptorLimit(): number {
  return Number(/^Max open files\s+(\d+)/m.exec(readFileSync("/proc/self/limits", "utf8"))?.[1] ?? Infinity);
}
