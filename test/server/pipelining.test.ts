import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { pipeline } from "node:stream/promises";
import { expect, onTestFinished, test } from "vitest";
import { attend } from "../../src/listen.ts";

test("a response that waits behind another learns that its client has gone, also if it begins only afterwards", async () => {
  const [server, responses] = [createServer(), [] as ServerResponse[]];
  onTestFinished(attend(server, (_request, response) => void responses.push(response)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = connect((server.address() as AddressInfo).port, "127.0.0.1");
  client.write("GET / HTTP/1.1\r\nHost: test\r\n\r\n".repeat(2));
  await expect.poll(() => responses).toHaveLength(2);

  client.destroy();

  await once(responses[1]!, "close");
  await expect(pipeline([Buffer.alloc(1_000_000)], responses[1]!)).rejects.toThrow(/close|destroyed/);
});
