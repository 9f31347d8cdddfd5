import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { FrameType, Operation } from "../../src/guest/protocol.ts";
import { frameBytes, playAgent, u32 } from "../guest/mock-agent.ts";
import { createOn, endReasonOf, test } from "../support/fixtures.ts";
import { NO_TRACES, tracesOf } from "../support/host.ts";
import { failureOf, sh } from "../support/shell.ts";

test("garbage on a sandbox's channel ends that sandbox and no other", async ({ startServer }) => {
  const server = await startServer();
  const [victim, neighbour] = [await createOn(server), await createOn(server)];

  // The next server dials this socket, and takes the mock for the sandbox's agent.
  await server.stop();
  const socketPath = join(server.home.lanes, "container", victim.sandboxId, "agent.sock");
  rmSync(socketPath);
  const mock = createServer((socket) =>
    playAgent(socket, (stream, operation) => {
      if (operation === Operation.spawn) return Buffer.from("garbage ".repeat(100));
      return operation === Operation.setLifetime ? frameBytes(stream, FrameType.end, u32(0)) : "";
    }),
  );
  onTestFinished(() => void mock.close());
  await once(mock.listen(socketPath), "listening");
  await server.restart();
  expect(await victim.isRunning()).toBe(true);

  expect((await failureOf(victim.commands.run("true"))).message).toContain("sent the host something invalid");
  expect(await endReasonOf(server, victim.sandboxId)).toBe("protocol_error");
  await expect.poll(() => tracesOf(server.home.root, victim.sandboxId)).toEqual(NO_TRACES);
  expect(await sh(neighbour, "echo fine")).toBe("fine");
});
