/** The installation's certificate authority. Sandboxes trust it, and its key never leaves the data folder. */
import { createPrivateKey, generateKeyPairSync, randomBytes, webcrypto, X509Certificate } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { createSecureContext, type SecureContext } from "node:tls";
import type * as X509 from "@peculiar/x509";
import { LRUCache } from "lru-cache";
import { writeFileAtomically } from "../atomic-file.ts";
import { GloveboxError } from "../errors.ts";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 24 * 3600 * 1000;
const AUTHORITY_DAYS = 20 * 365;
const LEAF_DAYS = 30;

interface Stored {
  version: 1;
  /** PEM. */
  certificate: string;
  /** PKCS #8, as PEM. */
  key: string;
}

export class Authority {
  /** PEM. */
  readonly certificate: string;
  readonly #key: string;
  readonly #leafKeys = generateKeyPairSync("ec", { namedCurve: "P-256" });
  readonly #contexts = new LRUCache<string, SecureContext>({
    max: 1024,
    ttl: DAY_MS,
    ignoreFetchAbort: true,
    fetchMethod: (host) => this.#issue(host),
  });

  private constructor({ certificate, key }: Stored) {
    this.certificate = certificate;
    this.#key = key;
  }

  static async open(path: string): Promise<Authority> {
    if (!existsSync(path)) writeFileAtomically(path, JSON.stringify(await create()));
    try {
      const stored = JSON.parse(readFileSync(path, "utf8")) as Stored;
      if (new X509Certificate(stored.certificate).checkPrivateKey(createPrivateKey(stored.key)))
        return new Authority(stored);
    } catch {
      // The cause could quote the key.
    }
    throw new GloveboxError(
      "misconfigured",
      `${path} is damaged. Restore it from a backup, or delete it to get a new authority, which only new sandboxes will trust.`,
    );
  }

  /** For answering a sandbox in the host's name. */
  contextFor(host: string): Promise<SecureContext> {
    return this.#contexts.forceFetch(host);
  }

  async #issue(host: string): Promise<SecureContext> {
    const x509 = await loadX509();
    const issuer = new x509.X509Certificate(this.certificate);
    const publicKey = this.#leafKeys.publicKey.export({ type: "spki", format: "der" });
    const leaf = await x509.X509CertificateGenerator.create({
      ...validity(LEAF_DAYS),
      // A common name holds 64 characters at most, and clients read the alternative name.
      subject: [{ O: ["Glovebox"] }],
      issuer: issuer.subjectName,
      publicKey,
      signingKey: await signingKeyOf(this.#key),
      // Python 3.13 insists on the key identifiers and usages.
      extensions: [
        new x509.SubjectAlternativeNameExtension([{ type: "dns", value: host }]),
        new x509.BasicConstraintsExtension(false, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        await x509.SubjectKeyIdentifierExtension.create(publicKey),
        await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
      ],
    });
    const key = this.#leafKeys.privateKey.export({ type: "pkcs8", format: "pem" });
    return createSecureContext({ cert: leaf.toString("pem"), key });
  }
}

async function create(): Promise<Stored> {
  const x509 = await loadX509();
  const keys = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const key = keys.privateKey.export({ type: "pkcs8", format: "pem" }).toString();
  const publicKey = keys.publicKey.export({ type: "spki", format: "der" });
  const name = [{ CN: [`Glovebox gate ${randomBytes(4).toString("hex")}`] }];
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity(AUTHORITY_DAYS),
    subject: name,
    issuer: name,
    publicKey,
    signingKey: await signingKeyOf(key),
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(publicKey),
    ],
  });
  return { version: 1, certificate: `${certificate.toString("pem")}\n`, key };
}

function validity(days: number): { notBefore: Date; notAfter: Date; signingAlgorithm: typeof ALGORITHM } {
  const now = Date.now();
  return {
    notBefore: new Date(now - DAY_MS),
    notAfter: new Date(now + days * DAY_MS),
    signingAlgorithm: ALGORITHM,
  };
}

function signingKeyOf(pem: string): Promise<webcrypto.CryptoKey> {
  const der = createPrivateKey(pem).export({ type: "pkcs8", format: "der" });
  return webcrypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]);
}

/** It is slow to load, and a server whose sandboxes have no secrets needs it only once. */
async function loadX509(): Promise<typeof X509> {
  await import("reflect-metadata");
  return import("@peculiar/x509");
}
