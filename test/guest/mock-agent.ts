/** Plays an agent that has been taken over. */
import { FieldWriter } from "../../src/guest/fields.ts";
import { encodeHeader, FrameDecoder } from "../../src/guest/frames.ts";
import { FrameType } from "../../src/guest/protocol.ts";

export function frameBytes(stream, type, payload = Buffer.alloc(0)) {
  return Buffer.concat([encodeHeader({ stream, type, payload }), payload]);
}

export const u32 = (value) => new FieldWriter().u32(value).finish();

/** Greets the host properly, then sends whatever `answer` makes of each request. */
export function playAgent(socket, answer) {
  const decoder = new FrameDecoder();
  socket.on("error", () => undefined);
  socket.on("data", (bytes) => {
    for (const { stream, type, payload } of decoder.push(bytes)) {
      if (type === FrameType.hello) socket.write(frameBytes(0, type, payload));
      if (type === FrameType.open) socket.write(answer(stream, payload[0]));
    }
  });
}
