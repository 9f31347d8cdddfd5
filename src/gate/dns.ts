/**
 * A sandbox's DNS server. It asks its own questions upstream, so nothing of a query leaves but an allowed name.
 * Any other name gets a stand-in address: the connection that follows can then be refused with a reason.
 */
import type { Duplex } from "node:stream";
import packet, { type Answer, type Question } from "dns-packet";
import type { AddressBook } from "./address-book.ts";
import type { Fence } from "./fence.ts";
import { type Address, parseAddress, parseName } from "./names.ts";
import { readExactly } from "./read.ts";
import type { Resolver } from "./resolver.ts";

const RCODE = { ok: 0, malformed: 1, failure: 2, noSuchName: 3, notImplemented: 4 };
const HEADER_BYTES = 12;
const MAX_DATAGRAM_BYTES = 512;
const MAX_MESSAGE_BYTES = 0xffff;
const STAND_IN_TTL_S = 1;
const LOOPBACK: Record<string, string> = { A: "127.0.0.1", AAAA: "::1" };
const LOOPBACK_TTL_S = 3600;

export interface Lookup {
  book: AddressBook;
  fence: Fence;
  resolver: Resolver;
  isTeamsResolver: boolean;
  /** `deferred` is for a name that a proxy will resolve. */
  admit(name: string): "allowed" | "deferred" | "refused";
  onRefused(name: string): void;
}

type Outcome = { rcode: number; answers: Answer[] };

/** Resolves to nothing for a message that is no query. */
export async function answerQuery(
  message: Buffer,
  lookup: Lookup,
  maxBytes = MAX_DATAGRAM_BYTES,
): Promise<Buffer | undefined> {
  if (message.length < HEADER_BYTES || message[2]! & 0x80) return undefined;
  const reply = (flags: number, questions: Question[] = [], answers: Answer[] = []): Buffer =>
    packet.encode({
      type: "response",
      id: message.readUInt16BE(),
      flags: flags | packet.RECURSION_AVAILABLE | (message.readUInt16BE(2) & packet.RECURSION_DESIRED),
      questions,
      answers,
    });
  if (message[2]! & 0x78) return reply(RCODE.notImplemented);
  const question = readQuestion(message);
  if (!question) return reply(RCODE.malformed);

  const name = parseName(question.name);
  if (!name) return reply(RCODE.noSuchName, [question]);
  try {
    const { rcode, answers } = await answer(name, question.type, lookup);
    const whole = reply(rcode, [question], answers);
    return whole.length <= maxBytes ? whole : reply(packet.TRUNCATED_RESPONSE, [question]);
  } catch {
    return reply(RCODE.failure, [question]);
  }
}

/** Serves DNS over TCP until the client leaves. */
export async function answerStream(
  client: Duplex,
  lookup: () => Lookup,
  pace: () => Promise<void> | undefined,
): Promise<void> {
  for (;;) {
    const message = await readExactly(client, (await readExactly(client, 2)).readUInt16BE());
    await pace();
    const reply = await answerQuery(message, lookup(), MAX_MESSAGE_BYTES);
    if (!reply) return;
    const framed = Buffer.concat([Buffer.of(reply.length >> 8, reply.length & 0xff), reply]);
    await new Promise((resolve) => client.write(framed, resolve));
  }
}

/** Only the question is decoded. The other sections are of no use, and cost what their sender likes. */
function readQuestion(message: Buffer): Question | undefined {
  if (message.readUInt16BE(4) !== 1) return undefined;
  try {
    const [question] = packet.decode(Buffer.from(message).fill(0, 6, HEADER_BYTES)).questions!;
    return question?.class === "IN" ? question : undefined;
  } catch {
    return undefined;
  }
}

async function answer(name: string, type: string, lookup: Lookup): Promise<Outcome> {
  const { book, fence, resolver } = lookup;
  const found = (addresses: Address[], ttl: number): Outcome => ({
    rcode: RCODE.ok,
    answers: addresses.map((address) => ({ name, type: type as "A", ttl, data: address.toString() })),
  });
  if (/(^|\.)localhost$/.test(name))
    return found(type in LOOPBACK ? [parseAddress(LOOPBACK[type]!)!] : [], LOOPBACK_TTL_S);
  const admission = lookup.admit(name);
  if (admission !== "allowed") {
    const { address, isNew } = book.standInFor(name);
    if (isNew && admission === "refused") lookup.onRefused(name);
    return found(type === "A" ? [address] : [], STAND_IN_TTL_S);
  }
  if (type !== "A" && type !== "AAAA")
    return { rcode: RCODE.ok, answers: await resolver.records(name, type) };

  const { addresses, exists, expiresAt } = await resolver.resolve(name);
  if (!exists) return { rcode: RCODE.noSuchName, answers: [] };
  const family = type === "A" ? "ipv4" : "ipv6";
  const shown = addresses.filter((address) => address.kind() === family && fence.mayShow(address));
  // A name that has only IPv6 addresses gets one too, since many programs ask for no others in a sandbox.
  if (type === "A" && shown.length === 0 && addresses.length > 0)
    return found([book.standInFor(name).address], STAND_IN_TTL_S);
  for (const address of shown) book.note(name, address, lookup.isTeamsResolver);
  return found(shown, Math.max(0, Math.floor((expiresAt - Date.now()) / 1000)));
}
