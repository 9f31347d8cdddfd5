/** Whether a new sandbox goes on from its seed's memory, and what to do when memory does not suit the host. */
import { isDeepStrictEqual } from "node:util";
import { GloveboxError, hasCode, invalid, messageOf } from "../errors.ts";
import type { Sandbox, Seed, SeedMemory } from "./sandbox.ts";

const WAYS_TO_FILES = {
  create: "To start from the snapshot's files alone, pass the metadata { 'glovebox.memory': 'false' }.",
  resume:
    "The sandbox stays paused. To boot it from its files alone, connect with memory: false (onResume: 'reboot' in the SDK).",
};

interface Wishes {
  memory?: boolean | undefined;
  volumes: unknown[];
}

type Place = Pick<Sandbox, "lane" | "resources">;

/** Nothing means that it starts from the files. Refuses a request that insists on memory which it cannot have. */
export function chooseMemory(seed: Seed, wishes: Wishes, place: Place): SeedMemory | undefined {
  if (wishes.memory === false) return undefined;
  const obstacle = obstacleTo(seed, wishes, place);
  if (!obstacle) return seed.memory;
  if (!wishes.memory) return undefined;
  throw invalid(
    `The sandbox cannot start from saved memory because ${obstacle}. Leave glovebox.memory out to start from the files.`,
  );
}

/** For `catch`. */
export function offerFiles(request: keyof typeof WAYS_TO_FILES): (cause: unknown) => never {
  return (cause) => {
    if (!hasCode(cause, "memory_mismatch")) throw cause;
    throw new GloveboxError("memory_mismatch", `${messageOf(cause)} ${WAYS_TO_FILES[request]}`, { cause });
  };
}

function obstacleTo(seed: Seed, { volumes }: Wishes, { lane, resources }: Place): string | undefined {
  if (!seed.memory) return "this template or snapshot has none";
  if (lane !== seed.lane) return `that was saved in the ${seed.lane} lane, and not in the ${lane} lane`;
  if (!isDeepStrictEqual(resources, seed.resources))
    return "that was saved with other CPUs, memory or disk than were asked for";
  return volumes.length > 0 ? "volumes cannot be added to that" : undefined;
}
