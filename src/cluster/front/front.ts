/** Makes an API replica of a server: each request is answered here, or taken to the member that can. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { MiddlewareHandler } from "hono";
import { type Compilable, sql } from "kysely";
import { ERROR_FORMS, retryHeaders, toPublicError } from "../../api/errors.ts";
import type { Arrival, Front, HostControls, JoinTokens } from "../../api/front.ts";
import { header, sendJson } from "../../api/http.ts";
import { MAY_HOLD_OUR_TOKEN } from "../../api/previews/request-headers.ts";
import { upgradeOf } from "../../api/previews/upgrades.ts";
import { visitorOf } from "../../api/previews/visitor.ts";
import { hasJsonBody } from "../../api/rest/app.ts";
import type { Environment } from "../../api/rest/route.ts";
import { factsOf, type Relayed } from "../../api/telemetry/facts.ts";
import { GloveboxError } from "../../errors.ts";
import type { Header } from "../../http-hop.ts";
import type { Actor } from "../../teams/actor.ts";
import { isSameSecret } from "../../teams/passes.ts";
import type { JoinDoor } from "../join/door.ts";
import { JOIN_PATH } from "../join/tunnel.ts";
import { sendError } from "../peers/envelope.ts";
import { type Cargo, MAX_KEPT_BYTES, Passage } from "../peers/passage.ts";
import { type Answer, ControlPlane } from "./control-plane.ts";
import { Creates } from "./creates.ts";
import { DataPlane, UPLOAD } from "./data-plane.ts";
import { Gathering } from "./gathering.ts";
import { controlHosts } from "./host-controls.ts";
import type { FrontParts } from "./parts.ts";
import { SandboxRouter } from "./sandbox-router.ts";
import type { TeamLocks } from "./team-locks.ts";
import { Transfers } from "./transfers.ts";
import { Whereabouts } from "./whereabouts.ts";
import { Workshops } from "./workshops.ts";

const CREDENTIALS = /^(x-api-key|x-access-token|authorization|glovebox-team)$/i;

export class ClusterFront implements Front {
  readonly hosts: HostControls;
  readonly joinTokens: JoinTokens;
  readonly whereabouts: Whereabouts;
  readonly transfers: Transfers;
  readonly router: SandboxRouter;
  readonly #parts: FrontParts;
  readonly #door: JoinDoor;
  readonly #control: ControlPlane;
  readonly #data: DataPlane;

  constructor(parts: FrontParts, locks: TeamLocks, door: JoinDoor) {
    this.#parts = parts;
    this.#door = door;
    this.joinTokens = door.tokens;
    const [whereabouts, transfers] = [new Whereabouts(parts), new Transfers(parts)];
    const router = new SandboxRouter(parts, whereabouts, transfers);
    [this.whereabouts, this.transfers, this.router] = [whereabouts, transfers, router];
    this.hosts = controlHosts(parts, whereabouts, transfers, router);
    const workshops = new Workshops(parts, transfers);
    const creates = new Creates(parts, whereabouts, transfers, router);
    this.#control = new ControlPlane(parts, {
      router,
      creates,
      transfers,
      workshops,
      gathering: new Gathering(parts),
      locks,
    });
    this.#data = new DataPlane(parts, { router, transfers, workshops });
  }

  async catchUp(): Promise<void> {
    await this.#parts.changes.catchUp();
  }

  direct(arrival: Arrival, serveHere: () => void): void {
    const { surface, request, response } = arrival;
    const isJoin = surface === "control" && request.url === JOIN_PATH && upgradeOf(request);
    if (surface === "control" && !isJoin && !UPLOAD.test(request.url ?? "")) return serveHere();
    (isJoin ? this.#door.admit(response) : this.#passData(arrival, serveHere)).catch((thrown: unknown) => {
      const error = toPublicError(thrown, this.#parts.log, request);
      if (surface !== "volume" || response.headersSent) return sendError(response, error);
      sendJson(
        response,
        ERROR_FORMS[error.code].status,
        { code: error.code, message: error.message },
        retryHeaders(error),
      );
      request.resume();
    });
  }

  readonly middleware: MiddlewareHandler<Environment> = async (context, next) => {
    const [{ req }, { incoming, outgoing }] = [context, context.env];
    // Another replica has chosen this one.
    if (factsOf(incoming).relayed) return next();
    const { teamId, by, role, isSession } = context.var as Partial<Actor>;
    const actor = teamId === undefined ? undefined : ({ teamId, by, role, isSession } as Actor);
    const json: unknown = hasJsonBody(req) ? await req.json() : undefined;
    const envelope = this.#envelopeOf(incoming, { surface: "control", actor, hasControlToken: !actor });
    const body = json === undefined ? undefined : Buffer.from(JSON.stringify(json));
    let answer = undefined as Answer;
    await this.#carry(
      outgoing,
      { envelope, body, isPrivate: ([name]) => CREDENTIALS.test(name) },
      async (passage) => {
        answer = await this.#control.answer({
          line: `${req.method === "HEAD" ? "GET" : req.method} ${req.path.replace(/^\/v\d\/(?!control\/)/, "/")}`,
          question: { path: incoming.url!, envelope, teamId },
          actor,
          json,
          passage,
          isLarge: !body && isLarge(incoming),
          serveHere: next,
        });
      },
    );
    if (answer === "passed") return RESPONSE_ALREADY_SENT;
    if (answer) return "json" in answer ? context.json(answer.json) : context.body(null, answer.status);
    return undefined;
  };

  checkPin(teamId: string, regions: string[]): Compilable[] {
    const { store } = this.#parts;
    for (const name of regions) this.#parts.regions.checkKnown(name);
    const hosts = sql`(select id from members where region <> all(${regions}))`;
    const stores = sql`(select location from regions where name <> all(${regions}))`;
    const own = sql`team_id = ${teamId}`;
    const strays = {
      sandboxes: sql`sandboxes where ${own} and state <> 'ended' and host_id in ${hosts}`,
      volumes: sql`volumes where ${own} and size_mib is not null and host_id in ${hosts}`,
      builds: sql`builds where ${own} and finished_at is null and host_id in ${hosts}`,
      "snapshots or templates": sql`layers where ${own} and archived_in in ${stores}`,
      recordings: sql`recordings where ${own} and (location in ${stores} or (shelved_at < updated_at and host_id in ${hosts}))`,
    };
    return Object.entries(strays).map(([what, rows]) =>
      store.insist(
        sql`not exists (select from ${rows})`,
        new GloveboxError(
          "in_use",
          `The team has ${what} outside ${regions.join(", ")}. Remove those first.`,
        ),
      ),
    );
  }

  async #passData(arrival: Arrival, serveHere: () => void): Promise<void> {
    const [{ sessions, keys, controlToken }, { surface, request, response }] = [this.#parts, arrival];
    let actor: Actor | undefined;
    if (surface === "sandbox" && arrival.sandboxId && sessions.isClaimedBy(request)) {
      if (!sessions.find(request)) await this.catchUp();
      actor = sessions.admit(request, response);
    }
    const isPrivate = ([name, value]: Header): boolean => {
      if (!MAY_HOLD_OUR_TOKEN.test(name)) return false;
      const token = value.replace(/^Bearer +/i, "");
      return (
        (!!actor && /^authorization$/i.test(name)) ||
        isSameSecret(token, controlToken) ||
        !!keys.identify(token)
      );
    };
    await this.#carry(
      response,
      { envelope: this.#envelopeOf(request, { surface, actor }), isPrivate },
      async (passage) => {
        if (await this.#data.pass(arrival, passage, isLarge(request))) return;
        serveHere();
        request.resume();
      },
    );
  }

  #carry(
    response: ServerResponse,
    cargo: Omit<Cargo, "signal">,
    work: (passage: Passage) => Promise<void>,
  ): Promise<void> {
    const { sweep, links } = this.#parts;
    return sweep.during(
      response,
      () => undefined,
      (signal) => work(new Passage(links, response, { ...cargo, signal })),
    );
  }

  #envelopeOf(request: IncomingMessage, caller: Omit<Relayed, "visitor">): Cargo["envelope"] {
    const { address, ...visitor } = visitorOf(request, this.#parts.trustedProxies);
    return {
      requestId: factsOf(request).id,
      relayed: { ...caller, visitor: { ...visitor, address: address?.toString() } },
    };
  }
}

function isLarge(request: IncomingMessage): boolean {
  return (
    header(request, "transfer-encoding") !== undefined ||
    Number(header(request, "content-length")) > MAX_KEPT_BYTES
  );
}
