/** Images' names, as Docker reads them. */
import { GloveboxError, invalid } from "../errors.ts";
import { DOCKER_HUB, parseRegistryHost } from "../registry-hosts.ts";
import { DIGEST } from "./digests.ts";

const PART = /^[a-z0-9]+(?:(?:\.|_{1,2}|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const MAX_REPOSITORY_LENGTH = 255;

export interface Reference {
  /** In full, as in `docker.io/library/python:3.12`. */
  text: string;
  /** Whether the default registry was filled in. */
  isShort: boolean;
  /** Its host, with any port. */
  registry: string;
  repository: string;
  /** The digest if there is one, and otherwise the tag. */
  version: string;
}

/** With no `defaultRegistry`, the text must name one. */
export function parseReference(given: string, defaultRegistry: string | undefined): Reference {
  const malformed = (reason: string): GloveboxError =>
    // A URL with a login is a likely mistake.
    invalid(
      `${JSON.stringify(given.slice(0, 300).replace(/[^/]*@(?!sha)/, ""))} is no image's name: ${reason}.`,
    );
  const text = given.trim();
  if (text.includes("://")) throw malformed("leave out the scheme");
  const [, name = "", tag, digest] = /^([^@]*?)(?::([^@/:]*))?(?:@(.*))?$/s.exec(text.slice(0, 1024))!;
  if (digest !== undefined && !DIGEST.test(digest))
    throw malformed('after "@" comes a digest, which is "sha256:" and 64 hexadecimal digits in lower case');
  if (tag !== undefined && !TAG.test(tag))
    throw malformed('a tag has up to 128 letters, digits, "_", "." and "-"');

  const parts = name.split("/");
  const isShort = parts.length === 1 || !/[.:]|^localhost$/i.test(parts[0]!);
  const registry = isShort ? defaultRegistry : parseRegistryHost(parts.shift()!);
  if (!isShort && registry === undefined) throw malformed("its registry is no host name or address");
  if (registry === DOCKER_HUB && parts.length === 1) parts.unshift("library");
  const repository = parts.join("/");
  if (repository.length > MAX_REPOSITORY_LENGTH || !parts.every((part) => PART.test(part)))
    throw malformed(
      `a repository has up to ${MAX_REPOSITORY_LENGTH} lower-case letters and digits, joined by "/", ".", "_" and "-"`,
    );
  if (registry === undefined)
    throw invalid(
      `The image "${text}" names no registry, and this server has no default one. Put the registry first, as in "${DOCKER_HUB}/${text}".`,
    );
  const version = digest ?? tag ?? "latest";
  return {
    text: `${registry}/${repository}${digest ? "@" : ":"}${version}`,
    isShort,
    registry,
    repository,
    version,
  };
}
