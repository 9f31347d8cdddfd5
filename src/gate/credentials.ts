/** Puts a sandbox's secrets and header rules into the requests that they are meant for. */
import { type Header, without } from "../http-hop.ts";
import type { Charter, Secret } from "./charter.ts";
import { Echoes, type Reach } from "./echoes.ts";
import { asHeaderBytes, replacePlaceholders, trimBlanks } from "./placeholders.ts";
import { Refusal } from "./refusal.ts";
import { coversHost, parseNameRule, type Rule } from "./rule.ts";
import type { Swap } from "./scrubber.ts";

/** How E2B's SDKs name a secret. */
export const SECRET_REFERENCE = /\$\{e2b\.secrets\.([^{}]*)\}/g;

/** Some frameworks obey these in place of the request's own method and path. */
const OVERRIDES = {
  methods: ["x-http-method-override", "x-http-method", "x-method-override"],
  paths: ["x-original-url", "x-rewrite-url"],
};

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
  readonly #echoes: Echoes;

  constructor({ secrets, headerRules }: Pick<Charter, "secrets" | "headerRules">, former?: Credentials) {
    this.#secrets = secrets.map((secret) => ({ ...secret, hostRules: secret.hosts?.map(parseNameRule) }));
    this.#headerRules = Object.entries(headerRules)
      .map(([host, headers]) => ({ rule: parseNameRule(host), headers: Object.entries(headers) }))
      .toSorted((a, b) => specificity(b.rule) - specificity(a.rule));
    this.#echoes = new Echoes(
      this.#secrets.map((secret) => ({ ...secret, reach: this.#reachOf(secret) })),
      former && former.#echoes,
    );
  }

  /** Whether there is anything to put into requests to this host. Only then is its TLS opened. */
  concerns(host: string, port: number): boolean {
    return this.#headersFor(host, port).length > 0 || this.#grantedFor(host, port).length > 0;
  }

  has(name: string): boolean {
    return this.#secrets.some((secret) => secret.name === name);
  }

  fill(request: Request): Filled | Refusal {
    const { host, port } = request;
    const replaced = replacePlaceholders(request.headers, this.#grantedFor(host, port));
    if (replaced instanceof Refusal) return replaced;
    const misused = replaced.used.find((secret) => !permits(secret, request));
    if (misused) return outOfScope(misused, request);
    const filled: Filled = {
      headers: replaced.headers,
      swaps: [...this.#echoes.swapsAt(host, port), ...replaced.swaps],
      used: new Set(replaced.used.map(({ name }) => name)),
    };
    for (const [name, template] of this.#headersFor(host, port)) {
      const secrets: BoundSecret[] = [];
      for (const wanted of referencesIn(template)) {
        const secret = this.#secrets.find((candidate) => refersTo(wanted, candidate));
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

  #reachOf(secret: BoundSecret): Reach {
    const { isGranted, hostRules } = secret;
    if (isGranted && hostRules) return { hostRules, headerRules: undefined };
    const isNamedIn = ([, template]: Header): boolean =>
      referencesIn(template).some((reference) => refersTo(reference, secret));
    const headerRules = this.#headerRules.map(({ rule, headers }) => ({
      rule,
      usesSecret: headers.some(isNamedIn),
    }));
    return { hostRules, headerRules };
  }

  #grantedFor(host: string, port: number): BoundSecret[] {
    return this.#secrets.filter(
      ({ isGranted, hostRules = [] }) => isGranted && covers(hostRules, host, port),
    );
  }

  #headersFor(host: string, port: number): Header[] {
    return this.#headerRules.find(({ rule }) => coversHost(rule, host, port))?.headers ?? [];
  }
}

function covers(rules: Rule[], host: string, port: number): boolean {
  return rules.some((rule) => coversHost(rule, host, port));
}

/** An exact name, then the longest wildcard, then the fewest ports. */
function specificity(rule: Rule): number {
  return (rule.kind === "wildcard" ? rule.suffix.length : 256) * 0x1_0000 - (rule.lastPort - rule.firstPort);
}

export function referencesIn(template: string): string[] {
  return Array.from(template.matchAll(SECRET_REFERENCE), ([, reference = ""]) => reference);
}

function refersTo(reference: string, { id, name }: Secret): boolean {
  return [name, id].includes(reference.toLowerCase());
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
