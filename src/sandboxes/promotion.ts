/** Moves a sandbox that runs only cells into a lane with processes, under the same id and with its files. */
import { chooseLane, findLane, knownLane } from "../templates/lane-choice.ts";
import { needsLinux } from "./abilities.ts";
import { defaultsOf } from "./defaults.ts";
import { openUp, tellLifetime } from "./opening.ts";
import type { Context } from "./parts.ts";
import type { Pauses } from "./pauses.ts";
import { fitReservation, fitResources } from "./placement.ts";
import type { Sandbox } from "./sandbox.ts";

const OPT_IN = "Create the sandbox with glovebox.promote to have it moved when it needs to be";

export class Promotion {
  readonly #context: Context;
  readonly #pauses: Pauses;

  constructor(context: Context, pauses: Pauses) {
    this.#context = context;
    this.#pauses = pauses;
  }

  /** Resolves to the sandbox once it has processes. `action` completes "cannot …", for the refusal. */
  async require(sandbox: Sandbox, by: string, action: string): Promise<Sandbox> {
    const { host, roster } = this.#context;
    const hasProcesses = ({ lane }: Sandbox): boolean => !knownLane(host, lane).languages;
    if (hasProcesses(sandbox)) return sandbox;
    if (!sandbox.promotion) throw needsLinux(this.#context, sandbox, action, OPT_IN);
    return roster.inTurn(sandbox, by, async (current) =>
      hasProcesses(current) ? current : this.#promote(current, action),
    );
  }

  async #promote(current: Sandbox, action: string): Promise<Sandbox> {
    const context = this.#context;
    const { host, sources, layers, admission, roster } = context;
    const { id, teamId, template } = current;
    const lane = chooseLane(context, teamId, { request: findLane(host, current.lane).basis });
    const origin = await sources.builtIn(template);
    const image = await layers.imageOf(origin.stack);
    const resources = fitResources(
      lane,
      { ...lane.limits.default, ...origin.resources },
      current.promotion!.resources,
    );
    const reservation = fitReservation(lane, resources, current.reservation);
    const defaults = defaultsOf(host, lane, image, current.defaults.env);
    const fields = { lane: lane.name, stack: origin.stack, resources, defaults, promotion: undefined };
    const event = { lane: lane.name, ...resources, reason: action };
    const record = (): Promise<unknown> => roster.commit(current, "promote", { fields, event });
    const move = (): Promise<void> =>
      host.move(id, { lane: lane.name, image, resources }, record).finally(() => this.#reopen(id));
    await admission.during(teamId, id, { state: "running", resources, reservation }, () =>
      this.#pauses.holdingRequests(id, move),
    );
    return roster.get(teamId, id);
  }

  /** Whichever machine it has now, that has been dialled afresh. */
  async #reopen(id: string): Promise<void> {
    const context = this.#context;
    const usedBytes = await context.ledger.networkBytesOf(id);
    const sandbox = context.roster.find(id);
    if (!sandbox) return;
    if (!context.host.isReachable(id)) return context.end(id, "crashed");
    tellLifetime(context, sandbox);
    openUp(context, sandbox, usedBytes);
  }
}
