/** Runs actions that share a key one after another, in the order that they came. */
export class Turns<Key> {
  readonly #last = new Map<Key, Promise<unknown>>();

  isTaken(key: Key): boolean {
    return this.#last.has(key);
  }

  async take<T>(key: Key, action: () => Promise<T>): Promise<T> {
    const turn = this.#last.get(key)?.then(action, action) ?? action();
    this.#last.set(key, turn);
    try {
      return await turn;
    } finally {
      if (this.#last.get(key) === turn) this.#last.delete(key);
    }
  }
}
