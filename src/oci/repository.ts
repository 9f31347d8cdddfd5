/** One repository at one registry or mirror, for the length of a pull. It answers challenges to log in. */
import type { OutgoingHttpHeaders } from "node:http";
import { GloveboxError } from "../errors.ts";
import type { Reference } from "./reference.ts";
import type { Reply, Transport } from "./transport.ts";

export interface RepositoryParts {
  transport: Transport;
  reference: Reference;
  /** A mirror's may have a path, which comes before the repository's name. */
  url: URL;
  isTrusted: boolean;
  /** Gives `USER:PASSWORD`. It is asked only if the registry wants a login. A mirror has none. */
  credentials?: ((signal: AbortSignal) => Promise<string>) | undefined;
}

interface Challenge {
  scheme: string;
  parameters: Map<string, string>;
}

export class Repository {
  readonly url: URL;
  readonly #parts: RepositoryParts;
  readonly #name: string;
  #authorization: string | undefined;
  #basic: string | undefined;

  constructor(parts: RepositoryParts) {
    this.#parts = parts;
    this.url = parts.url;
    this.#name = [parts.url.pathname.slice(1), parts.reference.repository].filter(Boolean).join("/");
  }

  /** Resolves only to a success. `path` is as in `manifests/latest`. */
  async get(path: string, headers: OutgoingHttpHeaders, signal: AbortSignal): Promise<Reply> {
    const { transport, isTrusted } = this.#parts;
    const url = new URL(`/v2/${this.#name}/${path}`, this.url);
    const send = (authorization: string | undefined, to = { url, isTrusted }): Promise<Reply> =>
      transport.send({ ...to, signal, headers: { ...headers, ...(authorization && { authorization }) } });
    let reply = await send(this.#authorization);
    if (reply.status === 401 && reply.url.origin === url.origin) {
      this.#authorization = await this.#answer(reply, this.#parts, signal);
      reply = await send(this.#authorization);
    }
    // A redirect may lead to another registry, which gets neither the login nor the operator's trust.
    if (reply.status === 401 && reply.url.origin !== url.origin) {
      const stranger = { url: reply.url, isTrusted: false };
      reply = await send(await this.#answer(reply, stranger, signal), stranger);
    }
    if (reply.status === 200 || reply.status === 206) return reply;
    if (reply.status === 401 || reply.status === 403) throw this.#denied(await reply.said());
    if (reply.status !== 404) throw await reply.failure();
    const { text, version } = this.#parts.reference;
    const what = path === `manifests/${version}` ? "" : `the part ${path.split("/")[1]!.slice(0, 19)} of `;
    throw new GloveboxError(
      "not_found",
      `${reply.url.host} does not have ${what}the image ${text}.${await reply.said()}`,
    );
  }

  async #answer(
    refusal: Reply,
    { isTrusted, credentials }: Pick<RepositoryParts, "isTrusted" | "credentials">,
    signal: AbortSignal,
  ): Promise<string> {
    const { transport } = this.#parts;
    const challenges = parseChallenges(refusal.message.headers["www-authenticate"] ?? "");
    const said = await refusal.said();
    const basic =
      credentials && (this.#basic ??= `Basic ${Buffer.from(await credentials(signal)).toString("base64")}`);
    const bearer = challenges.find(({ scheme }) => scheme === "bearer")?.parameters;
    if (!bearer) {
      if (basic && challenges.some(({ scheme }) => scheme === "basic")) return basic;
      throw this.#denied(said);
    }

    const url = URL.parse(bearer.get("realm") ?? "");
    if (!url)
      throw new GloveboxError(
        "registry_unavailable",
        `${this.url.host} asks for a token, and does not say from where.`,
      );
    if (bearer.has("service")) url.searchParams.set("service", bearer.get("service")!);
    for (const scope of (bearer.get("scope") || `repository:${this.#name}:pull`).split(" "))
      url.searchParams.append("scope", scope);
    const reply = await transport.send({
      url,
      isTrusted,
      signal,
      headers: basic ? { authorization: basic } : {},
    });
    if ([400, 401, 403, 404].includes(reply.status)) throw this.#denied(await reply.said());
    if (reply.status !== 200) throw await reply.failure();
    const answer = await reply.json();
    const token = answer.token || answer.access_token;
    if (typeof token === "string" && /^[!-~]+$/.test(token)) return `Bearer ${token}`;
    throw new GloveboxError("registry_unavailable", `${url.host} was asked for a token, and gave none.`);
  }

  #denied(said: string): GloveboxError {
    const { reference, credentials } = this.#parts;
    const { text, registry } = reference;
    const cause = credentials
      ? "The login is wrong, it may not read that image, or there is no such image."
      : `There is no such image, or it needs a login: give one in the build, or store it with "glovebox secret set NAME --registry ${registry}".`;
    return new GloveboxError(
      "permission_denied",
      `${this.url.host} refused to give ${text}. ${cause}${said}`,
    );
  }
}

/** A header may hold several, as in `Basic realm="a", Bearer realm="b",service="c"`. */
function parseChallenges(header: string): Challenge[] {
  const challenges: Challenge[] = [];
  for (const [, word, quoted, plain] of header.matchAll(
    /([\w-]+)(?: ?= ?(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g,
  )) {
    const [name, value] = [word!.toLowerCase(), quoted?.replaceAll(/\\(.)/g, "$1") ?? plain];
    if (value === undefined) challenges.push({ scheme: name, parameters: new Map() });
    else challenges.at(-1)?.parameters.set(name, value);
  }
  return challenges;
}
