/** Passes a sandbox's events on. A sandbox with no network at all could fill the disk with refusals, so a flood is counted. */
import { ABANDONED, type GateEvent } from "./charter.ts";

const [BURST, PER_SECOND] = [1000, 1];
const COUNT_EVERY_MS = 10_000;

export class Reporter {
  readonly #report: (event: GateEvent) => void;
  #budget = { left: BURST, at: performance.now() };
  #skipped = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(report: (event: GateEvent) => void) {
    this.#report = report;
  }

  report(event: GateEvent): void {
    if (!isRefusal(event) || this.#spend()) return this.#report(event);
    this.#skipped++;
    this.#timer ??= setTimeout(() => this.flush(), COUNT_EVERY_MS).unref();
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#skipped > 0) this.#report({ type: "network.more_refusals", data: { count: this.#skipped } });
    this.#skipped = 0;
  }

  #spend(): boolean {
    const at = performance.now();
    const left = Math.min(BURST, this.#budget.left + ((at - this.#budget.at) / 1000) * PER_SECOND);
    this.#budget = { left: left >= 1 ? left - 1 : left, at };
    return left >= 1;
  }
}

function isRefusal({ type, data }: GateEvent): boolean {
  if (type === "network.connection") return data.verdict === "refused" || data.rule === ABANDONED;
  return type === "network.lookup_refused";
}
