/** How operators and teams name registries, alike for the CLI and for the server. */
import { invalid } from "./errors.ts";

export const DOCKER_HUB = "docker.io";
export const NO_REGISTRY = "none";

const DOCKER_HUB_ALIASES = new Set(["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"]);
const LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?";
const HOST = new RegExp(`^(${LABEL}(?:\\.${LABEL})*|\\[[0-9a-f:]+\\])(:[1-9]\\d{0,4})?$`);
const MAX_HOST_LENGTH = 255;

export interface Mirror {
  /** Whose images it has. */
  registry: string;
  /** A path in it comes before each repository's name. */
  url: URL;
}

/** In its one spelling, or nothing if Docker would not read it as a registry: it needs a dot or a port. */
export function parseRegistryHost(text: string): string | undefined {
  const [, name, port = ""] = (text.length <= MAX_HOST_LENGTH && HOST.exec(text.toLowerCase())) || [];
  if (name === undefined || !(name === "localhost" || /[.:]/.test(text))) return undefined;
  const hostname = URL.parse(`https://${name}${port}`)?.hostname;
  return hostname && (DOCKER_HUB_ALIASES.has(hostname + port) ? DOCKER_HUB : hostname + port);
}

/** It may be written as a URL, as in Docker's config.json. No message quotes it, since it may hold a password. */
export function checkRegistryHost(text: string): string {
  const host = parseRegistryHost(text.trim().replaceAll(/^https?:\/\/|\/(v[12]\/?)?$/gi, ""));
  if (host) return host;
  throw invalid("A registry is named by its host, with no path or login, such as ghcr.io or registry:5000.");
}

export function parseRegistryUrl(text: string): URL {
  const url = parseUrl(text);
  if (url.pathname === "/" && parseRegistryHost(`${url.hostname}:${portOf(url)}`)) return url;
  throw invalid("Give the registry's URL with no path, such as https://registry.example.com.");
}

/** `REGISTRY=URL`, or a URL for Docker Hub. */
export function parseMirror(text: string): Mirror {
  const [, registry = DOCKER_HUB, url = ""] = /^(?:([^=]*)=)?(.*)$/s.exec(text)!;
  return { url: parseUrl(url.trim()), registry: checkRegistryHost(registry) };
}

export function portOf({ port, protocol }: URL): string {
  return port || (protocol === "https:" ? "443" : "80");
}

function parseUrl(text: string): URL {
  const url = /^https?:\/\/[^@?#\s]+$/i.test(text) && URL.parse(text);
  if (!url)
    throw invalid(
      "Expected an http:// or https:// URL with no login or query, such as http://127.0.0.1:5000.",
    );
  url.pathname = url.pathname.replace(/^\/v2(?=\/|$)/, "").replace(/\/+$/, "");
  return url;
}
