/** Says who answers each route of the control plane: the replica itself, unless a rule here sends it elsewhere. */
import { unescape } from "node:querystring";
import { toCreateRequest } from "../../api/rest/create.ts";
import { NewSandbox } from "../../api/rest/schemas.ts";
import { validate } from "../../api/errors.ts";
import { header } from "../../api/http.ts";
import { hasCode, invalid, onTheMove } from "../../errors.ts";
import { layersOfSeed } from "../../sandboxes/sandbox.ts";
import { type Actor, hasRole, isOperator, requireRole } from "../../teams/actor.ts";
import { splitName } from "../../templates/names.ts";
import type { Passage } from "../peers/passage.ts";
import type { Creates } from "./creates.ts";
import type { FleetMember } from "./fleet.ts";
import type { Gathering, Question } from "./gathering.ts";
import { hostNamed } from "./host-controls.ts";
import type { FrontParts } from "./parts.ts";
import { despiteMoves } from "./patience.ts";
import { NotConnected } from "../peers/links.ts";
import type { Intent, SandboxRouter } from "./sandbox-router.ts";
import type { TeamLocks } from "./team-locks.ts";
import type { Transfers } from "./transfers.ts";
import type { Workshops } from "./workshops.ts";

const HOST_HEADER = "glovebox-host";

export interface Visit {
  /** As in `POST /sandboxes`, without the version. */
  line: string;
  /** Absent under /control. */
  actor: Actor | undefined;
  json: unknown;
  isLarge: boolean;
  passage: Passage;
  question: Question;
  serveHere: () => Promise<void>;
}

/** Nothing means that the visit has been dealt with. */
export type Answer = { json: object } | { status: 204 } | "passed" | void;

interface Helpers {
  router: SandboxRouter;
  creates: Creates;
  transfers: Transfers;
  workshops: Workshops;
  gathering: Gathering;
  locks: TeamLocks;
}

type Rule = [line: RegExp, answer: (visit: Visit, part: string) => Promise<Answer>];

const INTENTS: [RegExp, Intent][] = [
  [/^DELETE \/sandboxes\/[^/]+$/, "kill"],
  [/\/(recording|output)$/, "replay"],
  [/^POST .*\/(connect|resume|rollback)$/, "resume"],
  [/^GET (\/events)?\/sandboxes\/[^/]+(\/(events|logs|links|network\/suggestion))?$/, "read"],
  [/^\w+ \/sandboxes\/[^/]+\/(commands|files|ports\/.*)$/, "traffic"],
];

export class ControlPlane {
  readonly #parts: FrontParts;
  readonly #helpers: Helpers;
  /** The first that matches counts. */
  readonly #rules: Rule[];

  constructor(parts: FrontParts, helpers: Helpers) {
    this.#parts = parts;
    this.#helpers = helpers;
    const { gathering } = helpers;
    this.#rules = [
      [/^POST \/sandboxes$/, (visit) => this.#create(visit)],
      [/^GET \/sandboxes\/metrics$/, async ({ question }) => ({ json: await gathering.samples(question) })],
      [/^\w+ (?:\/events)?\/sandboxes\/([^/]+)/, (visit, reference) => this.#toSandbox(visit, reference)],
      [/^GET (?:\/control)?\/hosts$/, async ({ question }) => ({ json: await gathering.hosts(question) })],
      [/^GET \/pools$/, async ({ question }) => ({ json: await gathering.pools(question) })],
      [/^GET \/control\/gpus$/, async ({ question }) => ({ json: await gathering.cards(question) })],
      [/^POST \/control\/gpus\/([^/]+)\/retry$/, (visit, card) => this.#toCard(visit, card)],
      [/^\w+ \/control\/(?:df|prune)$/, (visit) => this.#toNamedHost(visit)],
      [/^POST \/volumes$/, (visit) => this.#createVolume(visit)],
      [/^POST \/(?:templates|snapshots\/import)$/, (visit) => this.#toWorkshop(visit)],
      [/^\w+ \/templates(?:\/([^/]+))?/, (visit, template) => this.#toTemplate(visit, template)],
      [/^\w+ \/(?:pools|pulls)(?:\/([^/]+))?/, (visit, template) => this.#toPoolOrPull(visit, template)],
      [/^\w+ \/snapshots\/([^/]+)\/export$/, (visit, snapshot) => this.#export(visit, snapshot)],
      [
        /^\w+ (?:\/control)?\/audit\/(?:verify|checkpoints|export)$|^\w+ \/events\/webhooks/,
        (visit) => this.#toSteward(visit),
      ],
      [/^GET (?:\/control)?\/(?:usage|quotas|audit|events)/, (visit) => this.#whenSettled(visit)],
      [/^DELETE \/control\/teams\//, ({ serveHere }) => serveHere()],
      [
        /^(?:POST|PUT|PATCH) \/control\/teams\/([^/]+)/,
        (visit, team) => this.#inTurn(visit, parts.teams.find(team).id),
      ],
      [/^(?:POST|PUT|PATCH|DELETE) \/(?!control\/)/, (visit) => this.#inTurn(visit, visit.actor!.teamId)],
    ];
  }

  answer(visit: Visit): Promise<Answer> {
    for (const [pattern, answer] of this.#rules) {
      const match = pattern.exec(visit.line);
      if (match) return answer(visit, unescape(match[1] ?? ""));
    }
    return visit.serveHere();
  }

  async #create({ actor, json, passage }: Visit): Promise<Answer> {
    requireRole(actor!, "member");
    const request = toCreateRequest(validate(NewSandbox, json), this.#parts.createWait);
    await this.#helpers.creates.route(passage, actor!, request, header(passage.request, "idempotency-key"));
    return "passed";
  }

  async #toSandbox({ line, actor, passage, isLarge, serveHere }: Visit, reference: string): Promise<Answer> {
    const intent = INTENTS.find(([pattern]) => pattern.test(line))?.[1] ?? "change";
    // The replica may act for it before any host has looked at its role.
    if (!line.startsWith("GET ")) requireRole(actor!, "member");
    const acts = !line.startsWith("GET ") || (intent === "traffic" && hasRole(actor!, "member"));
    const wanted = { reference, intent, actor, isLarge, mayRestart: () => acts };
    const outcome = await this.#helpers.router.route(passage, wanted);
    return outcome === "here" ? serveHere() : outcome === "ended" ? { status: 204 } : outcome;
  }

  async #createVolume({ actor, passage }: Visit): Promise<Answer> {
    const { transfers } = this.#helpers;
    return pass(passage, await transfers.homeOfVolumes(transfers.needOf(actor!.teamId)));
  }

  async #toWorkshop({ actor, json, passage }: Visit, needsTrust = false): Promise<Answer> {
    const { teamId } = actor!;
    const { lane = this.#parts.teams.get(teamId).defaultLane } = (json ?? {}) as { lane?: string };
    return pass(passage, await this.#helpers.workshops.forNewWork(teamId, { lane, needsTrust }));
  }

  /** The pools of the built-in templates, and those templates themselves, are the cluster's. */
  #toPoolOrPull(visit: Visit, inPath: string): Promise<Answer> {
    const { teamId } = visit.actor!;
    const { templateID = inPath } = (visit.json ?? {}) as { templateID?: unknown };
    const template = this.#parts.sources.visibleTemplate(teamId, splitName(String(templateID)));
    return this.#toWorkshop(visit, isOperator(visit.actor!) || (template?.teamId ?? teamId) !== teamId);
  }

  #export(visit: Visit, reference: string): Promise<Answer> {
    const { teamId } = visit.actor!;
    const { seed } = this.#parts.snapshots.find(teamId, reference) ?? {};
    return this.#toWorkshop(visit, seed && this.#helpers.transfers.needsTrust(teamId, layersOfSeed(seed)));
  }

  async #toTemplate({ line, actor, passage, serveHere }: Visit, template: string): Promise<Answer> {
    const buildId = /\/builds\/([^/]+)/.exec(line)?.[1];
    const host = await this.#helpers.workshops
      .forTemplate(actor!.teamId, splitName(template).name, buildId)
      .catch((error: unknown) => {
        // The replica has all but what a build that is under way has not recorded yet.
        const isInCatalogue = line.startsWith("GET ") && !line.includes("/files/");
        if (!isInCatalogue || !hasCode(error, "sandbox_capacity_unavailable")) throw error;
      });
    return host ? pass(passage, host) : serveHere();
  }

  async #toCard(visit: Visit, cardId: string): Promise<Answer> {
    const host = await this.#helpers.gathering.hostOfCard(
      { ...visit.question, path: "/control/gpus" },
      cardId,
    );
    return host ? pass(visit.passage, host) : visit.serveHere();
  }

  #toNamedHost({ passage }: Visit): Promise<Answer> {
    const name = header(passage.request, HOST_HEADER);
    if (name !== undefined) return pass(passage, hostNamed(this.#parts.fleet, name));
    throw invalid(
      "Each of a cluster's hosts has its own disk. Run this on the host, or name one in the Glovebox-Host header.",
    );
  }

  /** It alone signs the ledger, removes old events and delivers webhooks. */
  #toSteward(visit: Visit): Promise<Answer> {
    const [{ fleet, store }, { passage }] = [this.#parts, visit];
    return despiteMoves({ signal: passage.signal, mayRepeat: () => true }, async (isFirst) => {
      if (!isFirst) await fleet.refresh();
      if (fleet.stewardId === store.memberId) return visit.serveHere();
      const [steward, changing] = [fleet.find(fleet.stewardId), onTheMove("The cluster's record keeping")];
      if (!steward) throw changing;
      return pass(passage, steward).catch((error: unknown) =>
        Promise.reject(error instanceof NotConnected ? changing : error),
      );
    });
  }

  async #whenSettled({ actor, serveHere, passage }: Visit): Promise<Answer> {
    const named = new URL(passage.request.url!, "http://api").searchParams.get("team");
    await this.#helpers.gathering.settle(
      actor?.teamId ?? (named ? this.#parts.teams.find(named).id : undefined),
    );
    return serveHere();
  }

  #inTurn({ serveHere }: Visit, teamId: string): Promise<Answer> {
    return this.#helpers.locks.during(teamId, () => this.#parts.changes.catchUp().then(serveHere));
  }
}

async function pass(passage: Passage, host: FleetMember): Promise<"passed"> {
  await passage.offer(host);
  return "passed";
}
