/** Counts who still needs each of a set of things. */

/** Safe to call twice. */
export type Release = () => void;

export class Holds {
  readonly #counts = new Map<string, number>();
  readonly #onFree: ((id: string) => void) | undefined;

  constructor(onFree?: (id: string) => void) {
    this.#onFree = onFree;
  }

  has(id: string): boolean {
    return this.#counts.has(id);
  }

  count(id: string): number {
    return this.#counts.get(id) ?? 0;
  }

  take(ids: string[]): Release {
    const held = [...ids];
    for (const id of held) this.#counts.set(id, this.count(id) + 1);
    return () => {
      for (const id of held.splice(0)) {
        const left = this.#counts.get(id)! - 1;
        if (left > 0) {
          this.#counts.set(id, left);
        } else {
          this.#counts.delete(id);
          this.#onFree?.(id);
        }
      }
    };
  }
}
