/** Spreads sandboxes over the host's cores. A sandbox sees only its own, so `nproc` in it is right. */
export class Cores {
  readonly #load: Map<number, number>;
  readonly #assigned = new Map<string, number[]>();

  constructor(cores: number[]) {
    this.#load = new Map(cores.map((core) => [core, 0]));
  }

  /** The least-used cores, leaving out of the count any that the sandbox holds now. */
  choose(id: string, count: number): number[] {
    const held = this.#assigned.get(id) ?? [];
    return [...this.#load]
      .map(([core, load]) => ({ core, load: held.includes(core) ? load - 1.5 : load }))
      .toSorted((a, b) => a.load - b.load)
      .slice(0, count)
      .map(({ core }) => core);
  }

  /** An empty list releases the sandbox's cores. */
  assign(id: string, cores: number[]): void {
    this.#count(this.#assigned.get(id) ?? [], -1);
    this.#count(cores, 1);
    if (cores.length > 0) this.#assigned.set(id, cores);
    else this.#assigned.delete(id);
  }

  #count(cores: number[], change: number): void {
    for (const core of cores) {
      const load = this.#load.get(core);
      if (load !== undefined) this.#load.set(core, load + change);
    }
  }
}

/** Reads the kernel's list format, such as `0-3,8`. */
export function parseCoreList(list: string): number[] {
  return Array.from(list.matchAll(/(\d+)(?:-(\d+))?/g)).flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, index) => Number(first) + index),
  );
}
