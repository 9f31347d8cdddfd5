/** A joined host's connections to its cluster. It makes no others, and takes none. */
import { once } from "node:events";
import { type IncomingMessage, request as requestPlain } from "node:http";
import { request as requestTls } from "node:https";
import type { Socket } from "node:net";
import { readBody } from "../../api/http.ts";
import type { Blobs } from "../../blobs/blobs.ts";
import { GloveboxError, messageOf } from "../../errors.ts";
import { agentOver } from "../peers/agent.ts";
import { errorIn } from "../peers/envelope.ts";
import { connectKeyed } from "../peers/tls.ts";
import { upgraded, UpgradeRefused, UPGRADING } from "../peers/upgrade.ts";
import { parseToken } from "./token-text.ts";
import { JOIN_PATH, MAX_BLOB_BYTES } from "./tunnel.ts";

const PATIENCE_MS = 120_000;
/** Shorter than the time after which proxies usually close an idle connection. */
const IDLE_MS = 20_000;
const BLOB_TRIES = 3;

export class ClusterDialer {
  readonly #url: URL;
  readonly #token: { id: string; key: Buffer };
  readonly #agent = agentOver(() => this.#dial(), IDLE_MS);

  constructor({ url, token }: { url: URL; token: string }) {
    this.#url = url;
    this.#token = parseToken(token);
  }

  /** Nothing for 204. */
  async ask(
    method: string,
    path: string,
    { body, signal }: { body?: Buffer; signal?: AbortSignal | undefined } = {},
  ): Promise<Buffer | undefined> {
    const outgoing = requestPlain({ method, path, agent: this.#agent, signal, timeout: PATIENCE_MS });
    outgoing.on("timeout", () => outgoing.destroy(new Error("it fell silent"))).on("error", () => undefined);
    const [answer] = (await once(outgoing.end(body), "response")) as [IncomingMessage];
    const bytes = await readBody(answer, MAX_BLOB_BYTES);
    if (answer.statusCode! >= 300) throw errorIn(bytes);
    return answer.statusCode === 204 ? undefined : bytes;
  }

  /** On a connection of its own. */
  async open(path: string): Promise<Socket> {
    const socket = await this.#dial();
    return upgraded(requestPlain({ path, headers: UPGRADING, createConnection: () => socket }));
  }

  blobsOf(region: string, location: string): Blobs {
    const send = async (
      method: string,
      key: string,
      more: Parameters<ClusterDialer["ask"]>[2],
      tries = 1,
    ): Promise<Buffer | undefined> =>
      this.ask(method, `/blobs/${encodeURIComponent(region)}/${key}`, more).catch((cause: unknown) => {
        if (cause instanceof GloveboxError || more?.signal?.aborted) throw cause;
        if (tries < BLOB_TRIES) return send(method, key, more, tries + 1);
        throw new GloveboxError(
          "blob_store_unavailable",
          `The cluster's blob store cannot be reached: ${messageOf(cause)}.`,
          { cause },
        );
      });
    return {
      location,
      async put(key, body, signal) {
        await send("PUT", key, { body, signal });
      },
      get: (key) => send("GET", key, {}),
      async delete(key, signal) {
        await send("DELETE", key, { signal });
      },
    };
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Fails with `misconfigured` if trying again is no use. */
  async #dial(): Promise<Socket> {
    const { origin, protocol } = this.#url;
    const outgoing = (protocol === "https:" ? requestTls : requestPlain)(origin + JOIN_PATH, {
      headers: UPGRADING,
      agent: false,
    });
    const socket = await upgraded(outgoing).catch((cause: unknown) => {
      if (!(cause instanceof UpgradeRefused) || cause.status >= 500) throw cause;
      const fix = "Give --join the URL of a cluster's API, and let any proxy before it pass upgrades on.";
      throw new GloveboxError(
        "misconfigured",
        `${origin} takes no hosts: it answered ${cause.status}. ${fix}`,
        { cause },
      );
    });
    return connectKeyed(
      { socket: socket.setNoDelay().setKeepAlive(true, IDLE_MS) },
      this.#token.id,
      this.#token.key,
    ).catch((cause: unknown) => {
      socket.destroy();
      if (!/^ERR_SSL_.*(UNKNOWN_PSK|BAD_RECORD_MAC)/.test((cause as { code?: string }).code ?? ""))
        throw cause;
      throw new GloveboxError(
        "misconfigured",
        `${origin} does not accept the join token. It has been revoked, or is another cluster's.`,
        { cause },
      );
    });
  }
}
