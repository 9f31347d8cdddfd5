/** The queue for a sandbox's inbound connections, against an agent that accepts every one. */
import { duplexPair } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { ChannelClosedError } from "../../src/guest/channel.ts";
import { Guest } from "../../src/guest/guest.ts";
import { FrameType } from "../../src/guest/protocol.ts";
import { frameBytes, playAgent } from "../guest/mock-agent.ts";

const WAIT_MS = 3000;
const REFUSED = { code: "limit_reached" };

/** A network with no connection to spare, and a clock that stands still. */
async function fullNetwork() {
  const [hostSide, agentSide] = duplexPair();
  playAgent(agentSide, (id) => frameBytes(id, FrameType.data));
  const { network } = new Guest(hostSide, () => undefined);
  const open = await Promise.all(Array.from({ length: 256 }, () => network.dial(80)));
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const wait = (signal?: AbortSignal) => network.dial(80, signal, WAIT_MS);
  return { network, open, wait, hostSide };
}

test("a freed connection goes to whoever has waited longest, and is still there", async () => {
  const { network, open, wait } = await fullNetwork();
  const leaving = new AbortController();
  const [first, left, second, late] = [wait(), wait(leaving.signal), wait(), wait()];

  leaving.abort();
  await expect(left).rejects.toMatchObject({ name: "AbortError" });
  open[0].destroy();
  (await first).destroy();
  const last = await second;
  await expect(network.dial(80)).rejects.toMatchObject(REFUSED);
  vi.advanceTimersByTime(WAIT_MS);
  await expect(late).rejects.toMatchObject(REFUSED);

  last.destroy();
  await wait();
  await expect(network.dial(80)).rejects.toMatchObject(REFUSED);
});

test("a full queue refuses at once, and a sandbox's end empties it", async () => {
  const { wait, hostSide } = await fullNetwork();
  const failures = Promise.all(Array.from({ length: 1024 }, () => wait().catch((error: unknown) => error)));

  await expect(wait()).rejects.toMatchObject(REFUSED);
  hostSide.destroy();

  expect((await failures).every((error) => error instanceof ChannelClosedError)).toBe(true);
});
