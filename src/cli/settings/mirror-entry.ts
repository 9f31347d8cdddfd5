/** One value of `--mirror`: `host`, or `KIND=URL`. */
import { parseAddress, splitPort } from "../../gate/names.ts";
import { MIRROR_KINDS, type Mirrors } from "../../options.ts";

export const HOST_MIRRORS = "host";

export function checkMirrorEntry(text: string): string {
  if (text.toLowerCase() === HOST_MIRRORS) return HOST_MIRRORS;
  const [, typedKind = "", url = ""] = /^([\w-]+)\s*=\s*(.*)$/s.exec(text) ?? [];
  const kind = MIRROR_KINDS.find(
    (known) => known.replace("-", "") === typedKind.toLowerCase().replace(/[_-]/, ""),
  );
  if (!kind)
    throw new Error(
      `Expected "${HOST_MIRRORS}", or KIND=URL with one of these kinds: ${MIRROR_KINDS.join(", ")}.`,
    );
  return `${kind}=${checkMirrorUrl(kind, url)}`;
}

export function namedMirrors(checkedEntries: string[]): Mirrors {
  const named = checkedEntries.filter((entry) => entry !== HOST_MIRRORS);
  return Object.fromEntries(named.map((entry) => entry.split(/=(.*)/, 2)));
}

/** The URL is written into every sandbox. No message quotes it, in case it holds a secret. */
export function checkMirrorUrl(kind: keyof Mirrors, text: string): string {
  const url = URL.parse(text);
  if (/\/\/[^/]*@/.test(text) || url?.username || url?.password || url?.search) {
    throw new Error(
      `The ${kind} mirror's URL holds a login or a query, which every sandbox could read. Give a URL that needs neither.`,
    );
  }
  if (!url || !["http:", "https:"].includes(url.protocol) || /[\s\p{Cc}#]|\$\{/u.test(text)) {
    throw new Error(
      `The ${kind} mirror must be a plain http:// or https:// URL, such as https://mirror.example.com/${kind}.`,
    );
  }
  const range = parseAddress(splitPort(url.host).host)?.range();
  if (range === "loopback" || range === "unspecified" || /(^|\.)localhost\.?$/.test(url.hostname)) {
    throw new Error(
      `The ${kind} mirror is on ${url.hostname}, which in a sandbox is the sandbox itself. Give another address or name of this machine.`,
    );
  }
  return url.href;
}
