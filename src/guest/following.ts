/** Reads one command's stream: its start, its output and its exit. */
import { incompleteHeadLength, incompleteTailLength } from "./characters.ts";
import type { FieldReader } from "./fields.ts";
import { ExitFlag, ProcessRecord, SpawnFlag } from "./protocol.ts";
import type { Stream } from "./stream.ts";

export type OutputSource = "stdout" | "stderr" | "pty";

export interface Output {
  type: "output";
  source: OutputSource;
  /** Counted over all of the command's output, whatever its source. */
  offset: number;
  bytes: Buffer;
}

export interface Exit {
  type: "exit";
  /** Absent if a signal ended the command. */
  code?: number;
  signal?: number;
  timedOut: boolean;
  /** The command failed, and the kernel killed a process for memory while it ran. */
  outOfMemory: boolean;
}

export type CommandEvent = Output | Exit | { type: "gap"; droppedBytes: number };

export interface Following {
  pid: number;
  isTerminal: boolean;
  /** Ends after the exit. An event counts as delivered when the next is asked for. */
  events: AsyncGenerator<CommandEvent>;
}

const SOURCES: Record<number, OutputSource> = {
  [ProcessRecord.stdout]: "stdout",
  [ProcessRecord.stderr]: "stderr",
  [ProcessRecord.pty]: "pty",
};

/** With `wholeCharacters`, no piece of stdout or stderr ends inside a UTF-8 character. */
export async function follow(stream: Stream, wholeCharacters: boolean): Promise<Following> {
  const start = await stream.readFields((fields) => ({
    type: fields.u8(),
    offset: fields.u64(),
    pid: fields.u32(),
    isTerminal: (fields.u8() & SpawnFlag.pty) !== 0,
  }));
  if (start.type !== ProcessRecord.started) throw stream.violation("a command's stream lacks its start");
  const events = readEvents(stream, start.offset, wholeCharacters && !start.isTerminal);
  return { pid: start.pid, isTerminal: start.isTerminal, events };
}

function parseRecord(fields: FieldReader): Output | (Exit & { offset: number }) {
  const type = fields.u8();
  const offset = fields.u64();
  const source = SOURCES[type];
  if (source) return { type: "output", source, offset, bytes: fields.rest() };
  if (type !== ProcessRecord.exited) throw new RangeError("unknown record");

  const waitStatus = fields.u32();
  const flags = fields.u8();
  const signal = waitStatus & 0x7f;
  return {
    type: "exit",
    offset,
    ...(signal ? { signal } : { code: (waitStatus >> 8) & 0xff }),
    timedOut: (flags & ExitFlag.timedOut) !== 0,
    outOfMemory: (flags & ExitFlag.outOfMemory) !== 0,
  };
}

async function* readEvents(
  stream: Stream,
  from: number,
  wholeCharacters: boolean,
): AsyncGenerator<CommandEvent> {
  const held = new Map<OutputSource, Output>();
  // After a gap, these may resume in the middle of a character.
  const interrupted = new Set<OutputSource>();
  try {
    for (let expected = from; ;) {
      let record = await stream.readFields(parseRecord);
      if (record.offset > expected) {
        held.clear();
        for (const source of Object.values(SOURCES)) interrupted.add(source);
      }
      if (record.type === "output" && interrupted.delete(record.source)) {
        const skipped = incompleteHeadLength(record.bytes);
        record = { ...record, offset: record.offset + skipped, bytes: record.bytes.subarray(skipped) };
      }
      if (record.offset > expected) yield { type: "gap", droppedBytes: record.offset - expected };
      if (record.type === "exit") {
        yield* held.values();
        yield record;
        stream.mark = record.offset + 1;
        return;
      }
      expected = record.offset + record.bytes.length;
      const output = wholeCharacters ? holdBackTail(record, held) : record;
      if (output.bytes.length > 0) yield output;
      stream.mark = Math.min(expected, ...Array.from(held.values(), (tail) => tail.offset));
    }
  } finally {
    stream.close();
  }
}

function holdBackTail(output: Output, held: Map<OutputSource, Output>): Output {
  const before = held.get(output.source);
  const bytes = before ? Buffer.concat([before.bytes, output.bytes]) : output.bytes;
  const whole = bytes.length - incompleteTailLength(bytes);
  const offset = before?.offset ?? output.offset;
  if (whole === bytes.length) {
    held.delete(output.source);
  } else {
    const tailOffset = whole === 0 ? offset : output.offset + output.bytes.length - (bytes.length - whole);
    held.set(output.source, { ...output, offset: tailOffset, bytes: bytes.subarray(whole) });
  }
  return { ...output, offset, bytes: bytes.subarray(0, whole) };
}
