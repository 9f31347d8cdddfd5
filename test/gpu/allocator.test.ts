/** Two servers' allocators share four cards, through random requests, ends, faults and crashes. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { Allocator } from "../../src/lanes/gpu/allocator.ts";
import { Claims } from "../../src/lanes/gpu/claims.ts";
import { sample } from "../support/seeds.ts";

const CARDS = ["h100", "h100", "h100", "t4"].map((model, index) => ({
  id: `card-${index}`,
  address: "",
  name: model,
  model,
}));
const NEVER = new Promise<never>(() => undefined);

const Action = fc.record({
  kind: fc.constantFrom(..."lease lease lease step step step step step end end fault retry crash".split(" ")),
  server: fc.constantFrom(0, 0, 0, 1),
  pick: fc.nat(15),
});

/** What is really so on the host. It notes each breach of the rules. */
class World {
  readonly folder = mkdtempSync("/dev/shm/glovebox-allocator-");
  readonly machines = new Map<string, { server: number; cards: string[] }>();
  readonly dirty = new Set(CARDS.map(({ id }) => id));
  readonly breaches: string[] = [];
  readonly servers: { allocator: Allocator; isAlive: boolean }[] = [];
  /** Evictions, cleanings and boots that wait to go on. */
  readonly pending: (() => void)[] = [];
  failsNext = false;
  leases = 0;

  async start(index: number, cards = CARDS): Promise<void> {
    const folder = join(this.folder, `server-${index}`);
    mkdirSync(folder, { recursive: true });
    if (this.servers[index]) this.servers[index].isAlive = false;
    let isStarting = true;
    const server = {
      isAlive: true,
      allocator: new Allocator({
        lane: "gpu",
        cards,
        recordsFile: join(folder, "cards.json"),
        claims: new Claims(join(this.folder, "claims"), folder),
        warn: () => undefined,
        evict: async (id) => {
          if (!isStarting) await this.#later(server);
          this.machines.delete(id);
        },
        clean: async (card, id) => {
          this.#boot(id, index, [card.id]);
          await this.#later(server);
          this.dirty.delete(card.id);
        },
      }),
    };
    this.servers[index] = server;
    await server.allocator.start(this.idsOn(index));
    isStarting = false;
  }

  idsOn(index: number): string[] {
    return [...this.machines].filter(([, { server }]) => server === index).map(([id]) => id);
  }

  async lease(index: number, id: string, request): Promise<void> {
    const server = this.servers[index];
    try {
      const { cards, model } = await server.allocator.lease(id, request);
      const models = CARDS.filter((card) => cards.includes(card.id)).map((card) => card.model);
      if (
        models.join() !==
        Array(request.count)
          .fill(request.model ?? model)
          .join()
      )
        this.breaches.push(`${id} got ${models.join()}`);
      await this.#later(server);
      if (cards.some((card) => this.dirty.has(card))) this.breaches.push(`${id} got a dirty card`);
      this.#boot(id, index, cards);
      for (const card of cards) this.dirty.add(card);
      this.leases++;
    } catch {
      server.allocator.cancel(id);
    }
  }

  async settle(): Promise<void> {
    for (await turn(); this.pending.length > 0; await turn()) this.pending.shift()();
  }

  #boot(id: string, server: number, cards: string[]): void {
    for (const [other, held] of this.machines)
      if (held.cards.some((card) => cards.includes(card)))
        this.breaches.push(`${id} shares a card with ${other}`);
    this.machines.set(id, { server, cards });
  }

  /** A server that has crashed never goes on. */
  async #later(server: { isAlive: boolean }): Promise<void> {
    await new Promise<void>((resolve) => this.pending.push(resolve));
    if (!server.isAlive) await NEVER;
    if (!this.failsNext) return;
    this.failsNext = false;
    throw new Error("a fault");
  }
}

test("no card is shared or lent dirty, and none is lost", async () => {
  let leases = 0;
  for (const actions of sample(fc.array(Action, { minLength: 60, maxLength: 60 }), 60)) {
    const world = new World();
    onTestFinished(() => rmSync(world.folder, { recursive: true }));
    await world.start(0, CARDS.slice(1));
    await world.start(1);
    const end = ({ allocator }, id: string) => (allocator.noteKilled(id), allocator.cancel(id));
    const retry = ({ allocator }) => {
      for (const { id, state } of allocator.cards()) if (state === "quarantined") void allocator.retry(id);
    };

    for (const [at, { kind, server, pick }] of actions.entries()) {
      const tenants = world.idsOn(server).filter((id) => id.startsWith("s"));
      const request = { count: 1 + Number(pick > 11), model: ["h100", "t4", undefined][pick % 3] };
      if (kind === "lease") void world.lease(server, `s${at}`, request);
      if (kind === "step") for (const go of world.pending.splice(pick % world.pending.length, 2)) go();
      if (kind === "end" && tenants.length > 0) end(world.servers[server], tenants[pick % tenants.length]);
      if (kind === "fault") world.failsNext = true;
      if (kind === "retry") retry(world.servers[server]);
      if (kind === "crash")
        await world.start(
          server,
          CARDS.filter((_, index) => index !== pick),
        );
      await turn();
    }

    world.failsNext = false;
    for (const index of [0, 1]) {
      await world.start(index);
      for (const id of world.idsOn(index)) end(world.servers[index], id);
      await world.settle();
      retry(world.servers[index]);
      await world.settle();
    }
    await world.servers[1].allocator.close();
    retry(world.servers[0]);
    await world.settle();
    expect(world.breaches, JSON.stringify(actions)).toEqual([]);
    expect(world.servers[0].allocator.cards().map(({ state }) => state)).toEqual(Array(4).fill("free"));
    expect([...world.machines.keys(), ...world.dirty]).toEqual([]);
    leases += world.leases;
  }
  expect(leases).toBeGreaterThan(100);
});
