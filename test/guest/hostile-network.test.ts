/** The host's end of the network streams, against an agent that lies, or is too old to have them. */
import { duplexPair } from "node:stream";
import { expect, test } from "vitest";
import { errno } from "../../src/guest/failures.ts";
import { Guest } from "../../src/guest/guest.ts";
import { FrameType, ProtocolError } from "../../src/guest/protocol.ts";
import { frameBytes, playAgent, u32 } from "./mock-agent.ts";

const { data, end } = FrameType;

function networkOf(answer) {
  const [hostSide, agentSide] = duplexPair();
  playAgent(agentSide, answer);
  return new Guest(hostSide, () => undefined).network;
}

const accept = (network) => network.accept();
const query = (network) => network.queries().next();
const dial = (network) => network.dial(80);
const destination = (port, size) => (id) =>
  frameBytes(id, data, Buffer.concat([u32(port), Buffer.alloc(size, 1)]));

test.for([
  ["an address of five bytes", accept, destination(80, 5)],
  ["an address without end", accept, destination(80, 100_000)],
  ["a port that cannot be", accept, destination(65_536, 4)],
  ["a connection with no destination", accept, (id) => frameBytes(id, end, u32(0))],
  ["a query with no envelope", query, (id) => frameBytes(id, data, u32(0))],
  ["a dial that ends at once", dial, (id) => frameBytes(id, end, u32(0))],
])("%s breaks the protocol", async ([, ask, answer]) => {
  await expect(ask(networkOf(answer))).rejects.toThrow(ProtocolError);
});

test.for([accept, query, dial])(
  "an agent from before the gate is said to have no network (%#)",
  async (ask) => {
    await expect(ask(networkOf((id) => frameBytes(id, end, u32(errno.ENOSYS))))).rejects.toMatchObject({
      code: "unsupported",
      message: expect.stringContaining("Create a new one"),
    });
  },
);
