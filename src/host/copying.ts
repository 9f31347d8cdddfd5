/** Copies a sandbox's memory and its files as they are at one moment. */
import { GloveboxError, hasCode, invalid } from "../errors.ts";
import type { LayerSize, Machine } from "../lanes/lane.ts";
import type { Copy, CopyOrder } from "./host.ts";
import { AGENT_TIMEOUT_MS } from "./instance.ts";
import type { Residence } from "./residence.ts";
import { RESERVE_BYTES, type WorkingCopies } from "./working-copies.ts";

export async function copy(residence: Residence, layers: WorkingCopies, order: CopyOrder): Promise<Copy> {
  const { layerId, since, memory } = order;
  const capture = (machine: Machine, from: string | undefined): Promise<LayerSize | undefined> =>
    machine.capture({
      id: layerId,
      since: from,
      folder: layers.folderOf(layerId),
      reserveBytes: RESERVE_BYTES,
    });

  const lastingObstacle = memory && (residence.lastingObstacle ?? (await stopClocks(residence)));
  if (lastingObstacle && memory.insists) throw refusal(lastingObstacle);

  async function copyMemory(machine: Machine): Promise<boolean> {
    if (!memory || lastingObstacle) return false;
    const obstacle = residence.isSaved ? undefined : await machine.memory!.obstacle();
    if (obstacle && memory.insists) throw refusal(obstacle);
    if (!obstacle) await machine.memory!.copyTo(layers.folderOf(memory.layerId), RESERVE_BYTES);
    return !obstacle;
  }

  const [isRunning, frozenAt] = [residence.condition === "running", performance.now()];
  const copied = await residence.whileStill(async (machine) => {
    const hasMemory = await copyMemory(machine);
    const memoryHoldsFiles = hasMemory && residence.lane.memoryHoldsFiles === true;
    if (memoryHoldsFiles && memory?.isEnough) return { hasMemory, memoryHoldsFiles };
    const increment = since === undefined ? undefined : await capture(machine, since);
    const size = increment ?? (await capture(machine, undefined))!;
    return { hasMemory, memoryHoldsFiles, files: { size, isIncrement: increment !== undefined } };
  });
  return { ...copied, stillMs: isRunning ? Math.round(performance.now() - frozenAt) : 0 };
}

/** Resolves to an obstacle if it cannot. A paused sandbox's are stopped already. */
async function stopClocks(residence: Residence): Promise<string | undefined> {
  if (residence.condition !== "running") return undefined;
  const signal = AbortSignal.timeout(AGENT_TIMEOUT_MS);
  try {
    await residence.link.instance.guest.stopClocks(signal);
    return undefined;
  } catch (error) {
    if (!signal.aborted && !hasCode(error, "limit_reached")) throw error;
    return "its agent is too busy to answer";
  }
}

function refusal(obstacle: string): GloveboxError {
  return invalid(
    `The sandbox's memory cannot be copied because ${obstacle}, so no process would go on in the copy. Leave memory out, or ask for the filesystem only.`,
  );
}
