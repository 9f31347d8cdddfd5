/** Finds the template or image that a new sandbox starts from. */
import { knownLane } from "../templates/lane-choice.ts";
import { splitName } from "../templates/names.ts";
import type { Origin, Waiting } from "../templates/sources.ts";
import { needsLinux } from "./abilities.ts";
import type { CreateRequest } from "./creation.ts";
import type { Context } from "./parts.ts";
import { templateNameOf } from "./template-names.ts";

/** The SDKs' defaults. To a sandbox that has no processes, they say only what it becomes if it is promoted. */
const WITHOUT_FILES = ["base", "code-interpreter-v1"];

/** Nothing, for one that has a snapshot's or a fork's seed. */
export async function originOf(
  context: Context,
  teamId: string,
  request: CreateRequest,
  { hasSeed, ...waiting }: Waiting & { hasSeed: boolean },
): Promise<Origin | undefined> {
  const { host, sources } = context;
  const lane = request.lane === undefined ? undefined : knownLane(host, request.lane);
  if (!lane?.languages)
    return hasSeed
      ? undefined
      : sources.resolve(teamId, request.template, { ...waiting, lane: lane?.basis ?? lane?.name });
  const template = templateNameOf(request.template);
  if (hasSeed || !WITHOUT_FILES.includes(template) || sources.visibleTemplate(teamId, splitName(template))) {
    const action = `start from the files of "${request.template}"`;
    throw needsLinux(context, { teamId, lane: lane.name }, action, `Give ${WITHOUT_FILES.join(" or ")}`);
  }
  return { ...(await sources.builtIn("base")), template };
}
