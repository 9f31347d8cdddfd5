/** Who gives way when the pools' memory runs out. */

export interface Holding {
  /** A team, or the installation. */
  owner: string;
  readyCount: number;
  min: number;
  /** In all, and for each of its sandboxes. */
  memoryMiB: number;
  eachMiB: number;
}

/**
 * The pools that must each lose one sandbox for `shortMiB` to come free, or nothing if they may not lose that much.
 * Sandboxes above a minimum go first. Then the owner who has most gives, for as long as it keeps `floorMiB`.
 */
export function chooseGivers<Pool extends Holding>(
  pools: Pool[],
  shortMiB: number,
  floorMiB: number,
): Pool[] | undefined {
  const left = new Map(pools.map((pool) => [pool, pool.readyCount]));
  const held = heldByOwner(pools);
  const givers: Pool[] = [];
  for (let freedMiB = 0; freedMiB < shortMiB;) {
    const richestFirst = pools
      .filter((pool) => left.get(pool)! > 0)
      .toSorted((a, b) => held.get(b.owner)! - held.get(a.owner)!);
    const giver =
      richestFirst.find((pool) => left.get(pool)! > pool.min) ??
      richestFirst.find(({ owner, eachMiB }) => held.get(owner)! - eachMiB >= floorMiB);
    if (!giver) return undefined;
    givers.push(giver);
    left.set(giver, left.get(giver)! - 1);
    held.set(giver.owner, held.get(giver.owner)! - giver.eachMiB);
    freedMiB += giver.eachMiB;
  }
  return givers;
}

export function heldByOwner(pools: Holding[]): Map<string, number> {
  const held = new Map<string, number>();
  for (const { owner, memoryMiB } of pools) held.set(owner, (held.get(owner) ?? 0) + memoryMiB);
  return held;
}
