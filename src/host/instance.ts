/** A machine whose agent is connected. */
import { Guest } from "../guest/guest.ts";
import type { ProtocolError } from "../guest/protocol.ts";
import { newId } from "../ids.ts";
import type { Image } from "../images/image.ts";
import type { Lane, Machine, Resources } from "../lanes/lane.ts";

const GREETING_TIMEOUT_MS = 60_000;

export interface Instance {
  machine: Machine;
  guest: Guest;
  resources: Resources;
}

export type LossHandler = (id: string, cause?: ProtocolError) => void;

export async function connectTo(
  machine: Machine,
  resources: Resources,
  onLost: LossHandler,
): Promise<Instance> {
  const guest = new Guest(await machine.dial(), (cause) => onLost(machine.id, cause));
  return { machine, guest, resources };
}

/** Resolves once the agent has answered. Leaves nothing behind if it fails. */
export async function boot(
  lane: Lane,
  image: Image,
  resources: Resources,
  onLost: LossHandler,
): Promise<Instance> {
  const machine = await lane.boot(newId("s"), image, resources);
  try {
    const instance = await connectTo(machine, resources, onLost);
    const timer = setTimeout(() => instance.guest.disconnect(), GREETING_TIMEOUT_MS);
    const answered = await instance.guest.greeted;
    clearTimeout(timer);
    if (!answered) throw new Error("the agent did not answer");
    return instance;
  } catch (error) {
    await machine.destroy();
    throw error;
  }
}
