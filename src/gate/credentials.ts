/** Puts a sandbox's secrets and header rules into the requests that they are meant for. */
import { type Header, without } from "../http-hop.ts";
import type { Charter, Secret } from "./charter.ts";
import { Refusal } from "./refusal.ts";
import { coversName, coversPort, parseNameRule, type Rule } from "./rule.ts";
import { type Swap, swapsFor } from "./scrubber.ts";

/** How E2B's SDKs name a secret. */
export const SECRET_REFERENCE = /\$\{e2b\.secrets\.([^{}]*)\}/g;

/** Some frameworks obey these in place of the request's own method and path. */
const OVERRIDES = {
  methods: ["x-http-method-override", "x-http-method", "x-method-override"],
  paths: ["x-original-url", "x-rewrite-url"],
};
/** A value that was rotated away may still be valid, and may still be echoed. */
const MAX_FORMER_VALUES = 32;

export interface Request {
  /** What TLS, the Host header and the address all agree on. */
  host: string;
  port: number;
  method: string;
  target: string;
  headers: Header[];
}

export interface Filled {
  headers: Header[];
  /** What to take out of the response. */
  swaps: Swap[];
  /** Secrets' names. */
  used: Set<string>;
}

type BoundSecret = Secret & { hostRules: Rule[] | undefined };

export class Credentials {
  readonly #secrets: BoundSecret[];
  /** Most specific first. */
  readonly #headerRules: { rule: Rule; headers: Header[] }[];
  /** By value, newest first. */
  readonly #placeholders: [value: string, placeholder: string][];
  readonly #swaps: Swap[];

  constructor({ secrets, headerRules }: Pick<Charter, "secrets" | "headerRules">, former?: Credentials) {
    this.#secrets = secrets.map((secret) => ({ ...secret, hostRules: secret.hosts?.map(parseNameRule) }));
    this.#headerRules = Object.entries(headerRules)
      .map(([host, headers]) => ({ rule: parseNameRule(host), headers: Object.entries(headers) }))
      .toSorted((a, b) => specificity(b.rule) - specificity(a.rule));
    const current = new Map(secrets.map(({ value, placeholder }) => [value, placeholder]));
    const formerValues = former ? former.#placeholders.filter(([value]) => !current.has(value)) : [];
    this.#placeholders = [...current, ...formerValues.slice(0, MAX_FORMER_VALUES)];
    this.#swaps = this.#placeholders.flatMap(([value, placeholder]) => swapsFor(value, placeholder));
  }

  /** Whether there is anything to put into requests to this host. Only then is its TLS opened. */
  concerns(host: string, port: number): boolean {
    return this.#headersFor(host, port).length > 0 || this.#grantedFor(host, port).length > 0;
  }

  fill(request: Request): Filled | Refusal {
    const { host, port } = request;
    const filled: Filled = { headers: request.headers, swaps: this.#swaps, used: new Set() };
    for (const secret of this.#grantedFor(host, port)) {
      filled.headers = filled.headers.map((header) => swapIn(header, secret, filled));
      if (filled.used.has(secret.name) && !permits(secret, request)) return outOfScope(secret, request);
    }
    for (const [name, template] of this.#headersFor(host, port)) {
      const secrets: BoundSecret[] = [];
      for (const [, wanted = ""] of template.matchAll(SECRET_REFERENCE)) {
        const secret = this.#secrets.find((candidate) => candidate.name === wanted.toLowerCase());
        if (!secret) return unusable(wanted, `does not exist. Create it, or change the rule for ${host}`);
        if (secret.hostRules && !covers(secret.hostRules, host, port))
          return unusable(wanted, `is not for ${host}. Store it again with that host`);
        secrets.push(secret);
      }
      // The rule covers every request to the host, so one outside a secret's scope goes without the header.
      if (!secrets.every((secret) => permits(secret, request))) continue;
      for (const secret of secrets) filled.used.add(secret.name);
      const value = template.replace(SECRET_REFERENCE, () => secrets.shift()!.value);
      filled.headers = [
        ...without(filled.headers, name.toLowerCase()),
        [name, trimBlanks(asHeaderBytes(value))],
      ];
    }
    return filled;
  }

  #grantedFor(host: string, port: number): BoundSecret[] {
    return this.#secrets.filter(
      ({ isGranted, hostRules = [] }) => isGranted && covers(hostRules, host, port),
    );
  }

  #headersFor(host: string, port: number): Header[] {
    return this.#headerRules.find(({ rule }) => covers([rule], host, port))?.headers ?? [];
  }
}

function covers(rules: Rule[], host: string, port: number): boolean {
  return rules.some((rule) => coversName(rule, host) && coversPort(rule, port));
}

/** An exact name, then the longest wildcard, then the fewest ports. */
function specificity(rule: Rule): number {
  return (rule.kind === "wildcard" ? rule.suffix.length : 256) * 0x1_0000 - (rule.lastPort - rule.firstPort);
}

function asHeaderBytes(text: string): string {
  return Buffer.from(text).toString("latin1");
}

/** HTTP/1 ignores blanks around a header's value, and HTTP/2 drops a header that has them. */
function trimBlanks(text: string): string {
  return text.replace(/^[ \t]+|(?<![ \t])[ \t]+$/g, "");
}

function swapIn(header: Header, { name: secretName, value, placeholder }: Secret, filled: Filled): Header {
  const [name, text] = header;
  if (name.toLowerCase() === "host") return header;
  const [, scheme, encoded] = /^(basic +)([A-Za-z0-9+/]+=*)$/i.exec(text) ?? [];
  const plain = encoded ? Buffer.from(encoded, "base64").toString("latin1") : text;
  if (!plain.includes(placeholder)) return header;
  filled.used.add(secretName);
  // Once is enough for any client, and a header that repeats it must not multiply a large value.
  const swapped = plain.replace(placeholder, () => asHeaderBytes(value));
  if (!encoded) return [name, trimBlanks(swapped)];
  const real = Buffer.from(swapped, "latin1").toString("base64");
  filled.swaps = [...filled.swaps, { find: Buffer.from(real), put: Buffer.from(encoded) }];
  return [name, scheme + real];
}

function permits({ methods, paths }: Secret, { method, target, headers }: Request): boolean {
  const has = (names: string[]): boolean =>
    headers.some(([name]) => names.includes(name.toLowerCase().replaceAll("_", "-")));
  if (methods && (!methods.includes(method) || has(OVERRIDES.methods))) return false;
  if (!paths) return true;
  const path = target.split("?", 1)[0]!;
  const matches = (pattern: string): boolean =>
    pattern.endsWith("*") ? path.startsWith(pattern.slice(0, -1)) : path === pattern;
  return paths.some(matches) && !mayClimb(path) && !has(OVERRIDES.paths);
}

/** Whether some server could read a `..` into the path, after decoding it once or twice. */
function mayClimb(path: string): boolean {
  const decode = (text: string): string =>
    text.replace(/%([0-9a-f]{2})/gi, (_escape, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
  return /[/\\]\.\.(?![\w.-])/.test(decode(decode(path)));
}

function outOfScope({ name, methods, paths }: Secret, { method, host }: Request): Refusal {
  const scope = `${methods?.join(", ") ?? "any method"} on ${paths?.join(", ") ?? "any path"}`;
  return new Refusal(
    403,
    `secret ${name}`,
    `Glovebox refused this ${method} to ${host}: the secret "${name}" is limited to ${scope}.\nTo allow it, store the secret again with more methods or paths.`,
  );
}

function unusable(name: string, problem: string): Refusal {
  return new Refusal(403, `secret ${name}`, `Glovebox refused the request: the secret "${name}" ${problem}.`);
}
