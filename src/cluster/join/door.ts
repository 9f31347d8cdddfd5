/**
 * Where hosts from outside come in. Each of their connections upgrades on the public port, and then has TLS under the
 * token's key, so no proxy on the way can read it. Inside that it asks for one of the routes below.
 */
import { once } from "node:events";
import { rm } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { type ClientHttp2Session, connect as connectHttp2 } from "node:http2";
import { connect, createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { type Duplex, duplexPair } from "node:stream";
import type { Logger } from "pino";
import { toPublicError } from "../../api/errors.ts";
import type { JoinToken } from "../../api/front.ts";
import { readBody, sendJson } from "../../api/http.ts";
import { switchTo } from "../../api/previews/upgrades.ts";
import { databaseUnavailable, GloveboxError } from "../../errors.ts";
import type { Home } from "../../home.ts";
import { splice } from "../../http-hop.ts";
import { attend } from "../../listen.ts";
import type { Vault } from "../../teams/vault.ts";
import { sendError } from "../peers/envelope.ts";
import { createKeyedServer } from "../peers/tls.ts";
import { PROTOCOL } from "../peers/upgrade.ts";
import type { Changes } from "../state/changes.ts";
import { dialPostgres, ownLogin, withoutStartup } from "./postgres-tunnel.ts";
import { loginOf, provideRole } from "./roles.ts";
import { type TokenParts, Tokens } from "./tokens.ts";
import { keepAlive, MAX_BLOB_BYTES, TUNNEL_SETTINGS, type Welcome, widen } from "./tunnel.ts";

interface Parts extends TokenParts {
  home: Home;
  vault: Vault;
  changes: Changes;
  log: Logger;
}

const refused = (): GloveboxError =>
  new GloveboxError("permission_denied", "The join token does not allow this.");

export class JoinDoor {
  readonly tokens: Tokens;
  readonly #parts: Parts;
  readonly #tokenIds = new Map<Duplex, string>();
  readonly #server;
  readonly #closeServer: () => void;
  /** By host. Node's agents need real sockets, so each host has a local one that leads into its session. */
  readonly #hosts = new Map<string, { path: string; listener: Server; session: ClientHttp2Session }>();
  #count = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.tokens = new Tokens(parts);
    this.#server = createKeyedServer((identity, socket) => {
      const token = this.tokens.find(identity);
      this.#tokenIds.set(
        socket.once("close", () => this.#tokenIds.delete(socket)),
        identity,
      );
      return token && this.tokens.keyOf(token);
    });
    this.#closeServer = attend(this.#server, (request, response) => {
      this.#serve(request, response).catch((error: unknown) =>
        sendError(response, toPublicError(error, parts.log, request)),
      );
    });
    const cutRevoked = (): void =>
      this.#tokenIds.forEach((id, socket) => this.tokens.find(id) ?? socket.destroy());
    this.tokens.on("change", cutRevoked);
    parts.teams.on("change", cutRevoked);
  }

  async admit(response: ServerResponse): Promise<void> {
    await this.#parts.changes.catchUp();
    this.#server.emit("connection", upgrade(response));
  }

  /** Nothing, unless that host has dialled this replica. */
  dial(hostId: string): Promise<Socket> | undefined {
    const path = this.#hosts.get(hostId)?.path;
    const socket = path === undefined ? undefined : connect({ path, allowHalfOpen: true });
    return socket && once(socket, "connect").then(() => socket);
  }

  /** For another replica. */
  async reach(hostId: string, response: ServerResponse): Promise<void> {
    const socket = await this.dial(hostId);
    if (!socket) throw new GloveboxError("host_unavailable", "It has left this replica.");
    switchTo(PROTOCOL, [], response, socket);
  }

  close(): void {
    this.#closeServer();
    for (const { session } of this.#hosts.values()) session.destroy();
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const token = this.tokens.find(this.#tokenIds.get(request.socket) ?? "");
    const [, route, ...rest] = request.url!.split("/");
    if (!token) throw refused();
    if (route === "welcome") return sendJson(response, 200, await this.#welcome(token));
    if (route === "postgres") return this.#tunnelToPostgres(token, response);
    if (route === "serve") return this.#takeHost(token, rest[0]!, response);
    if (route === "blobs")
      return this.#serveBlob(token, decodeURIComponent(rest[0]!), rest.slice(1).join("/"), response);
    throw new GloveboxError(
      "not_found",
      `The cluster has no route ${route} for hosts. Run the release that it runs.`,
    );
  }

  async #welcome({ teamId, region }: JoinToken): Promise<Welcome> {
    const { store, vault, regions, options } = this.#parts;
    if (!store.isReachable()) throw databaseUnavailable();
    const locations = Object.fromEntries(
      regions.names().map((name) => [name, regions.named(name)!.location]),
    );
    if (!teamId)
      return {
        region,
        locations,
        login: ownLogin(options.database),
        clusterKey: options.clusterKey.toString("hex"),
      };
    const team = {
      id: teamId,
      key: (await vault.keyOf(teamId)).toString("hex"),
      passesKey: vault.tokenFor("passes"),
    };
    return { region, locations, login: await provideRole(store, options.clusterKey, teamId), team };
  }

  async #tunnelToPostgres({ teamId }: JoinToken, response: ServerResponse): Promise<void> {
    const { database, clusterKey } = this.#parts.options;
    const { user } = teamId ? loginOf(clusterKey, teamId) : ownLogin(database);
    const postgres = await dialPostgres(database, user).catch(() => Promise.reject(databaseUnavailable()));
    splice(upgrade(response), postgres, withoutStartup());
  }

  async #serveBlob(
    { teamId, region: own }: JoinToken,
    region: string,
    key: string,
    response: ServerResponse,
  ): Promise<void> {
    const [blobs, { method }] = [this.#parts.regions.named(region), response.req];
    const [, kind, owner] = /^(chunks|recordings|images)\/(\w+)(?:\/\w+)*$/.exec(key) ?? [];
    const isAllowed = !teamId || (kind === "images" ? method === "GET" : owner === teamId);
    if (!blobs || !kind || !isAllowed || (method === "PUT" && region !== own)) throw refused();
    if (method === "PUT") await blobs.put(key, await readBody(response.req, MAX_BLOB_BYTES));
    if (method === "DELETE") await blobs.delete(key);
    const bytes = method === "GET" ? await blobs.get(key) : undefined;
    response.writeHead(bytes ? 200 : 204).end(bytes);
  }

  /** The roles turn round: on this connection the replica asks, and the host answers. */
  async #takeHost({ teamId, region }: JoinToken, hostId: string, response: ServerResponse): Promise<void> {
    const { store, home } = this.#parts;
    const [row] = await store.read(store.tables.selectFrom("members").selectAll().where("id", "=", hostId));
    if (
      row?.role !== "host" ||
      row.address !== null ||
      row.team_id !== (teamId ?? null) ||
      row.region !== region
    )
      throw refused();
    const path = join(home.store, `${process.pid}-${++this.#count}.sock`);
    const listener = createServer({ allowHalfOpen: true }, (socket) => {
      if (session.destroyed || session.closed) socket.destroy();
      else splice(socket, session.request({ ":method": "CONNECT", ":authority": "host" }));
    });
    await rm(path, { force: true });
    await once(listener.listen(path), "listening");
    const connection = upgrade(response);
    const session = connectHttp2("http://host", { ...TUNNEL_SETTINGS, createConnection: () => connection });
    keepAlive(session.once("connect", () => widen(session)));
    this.#hosts.get(hostId)?.session.destroy();
    this.#hosts.set(hostId, { path, listener, session });
    session.once("close", () => {
      listener.close();
      connection.destroy();
      if (this.#hosts.get(hostId)?.session === session) this.#hosts.delete(hostId);
    });
    await store
      .write(store.tables.updateTable("members").set({ via: store.memberId }).where("id", "=", hostId))
      .catch(() => session.destroy());
  }
}

/** Answers 101, and gives the connection as a plain stream. */
function upgrade(response: ServerResponse): Duplex {
  const [near, far] = duplexPair();
  // Neither end of a pair hears of the other's destruction.
  for (const [side, other] of [
    [near, far],
    [far, near],
  ] as const)
    side.on("error", () => undefined).once("close", () => other.destroy());
  switchTo(PROTOCOL, [], response, far);
  return near;
}
