/** The TLS port's certificate, kept up to date with its files. */
import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createSecureContext, type Server } from "node:tls";
import type { Logger } from "pino";
import { GloveboxError, messageOf } from "./errors.ts";

/** Reading by path sees renames and swapped links at any depth, which a watch on the files would miss. */
const POLL_MS = 1000;

export interface PairFiles {
  cert: string;
  key: string;
}

export interface Pair {
  cert: Buffer;
  key: Buffer;
}

export async function loadPair(files: PairFiles): Promise<Pair> {
  return checked(files, await read(files));
}

/** Returns the function that stops it. */
export function keepFresh(server: Server, files: PairFiles, first: Pair, log: Logger): () => void {
  let inUse = first;
  let lastProblem: string | undefined;
  let isReading = false;

  async function reload(): Promise<void> {
    isReading = true;
    try {
      const pair = await read(files);
      if (!pair.cert.equals(inUse.cert) || !pair.key.equals(inUse.key)) {
        server.setSecureContext(checked(files, pair));
        inUse = pair;
        log.info({ validTo: new X509Certificate(pair.cert).validTo }, "loaded a new TLS certificate");
      }
      lastProblem = undefined;
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== lastProblem) log.warn(`${problem} The last good certificate stays in use.`);
      lastProblem = problem;
    } finally {
      isReading = false;
    }
  }

  const timer = setInterval(() => void (isReading || reload()), POLL_MS).unref();
  return () => clearInterval(timer);
}

async function read({ cert, key }: PairFiles): Promise<Pair> {
  return { cert: await readSetting("--tls-cert", cert), key: await readSetting("--tls-key", key) };
}

function readSetting(flag: string, path: string): Promise<Buffer> {
  return readFile(path).catch((cause: unknown) => {
    throw new GloveboxError("misconfigured", `Cannot read ${flag} ${path}: ${messageOf(cause)}.`, { cause });
  });
}

function checked(files: PairFiles, pair: Pair): Pair {
  const certificate = attempt(`--tls-cert ${files.cert} is not a whole PEM certificate chain`, () => {
    createSecureContext({ cert: pair.cert });
    return new X509Certificate(pair.cert);
  });
  const key = attempt(`--tls-key ${files.key} is not a PEM private key without a passphrase`, () =>
    createPrivateKey(pair.key),
  );
  if (certificate.checkPrivateKey(key)) return pair;
  throw new GloveboxError(
    "misconfigured",
    `--tls-key ${files.key} is not the key of the first certificate in --tls-cert ${files.cert}.`,
  );
}

function attempt<T>(problem: string, action: () => T): T {
  try {
    return action();
  } catch (cause) {
    throw new GloveboxError("misconfigured", `${problem} (${messageOf(cause)}).`, { cause });
  }
}
