/** A mock resolver, on UDP and TCP, that remembers what it was asked. */
import { createServer, isIPv6 } from "node:net";
import packets, { type Answer, type Packet } from "dns-packet";
import type { Namespace } from "./namespace.ts";

const NXDOMAIN = 3;
const MAX_UDP_BYTES = 512;

/** An address, or a record of another type as dns-packet writes it. */
export type DnsRecord = string | { type: string; data: unknown };

export class MockDns {
  readonly address: string;
  /** Names are in lower case. */
  readonly queries: { name: string; type: string }[] = [];
  readonly #zone = new Map<string, { records: (type: string) => DnsRecord[]; ttl: number }>();

  private constructor(address: string) {
    this.address = address;
  }

  static async start(namespace: Namespace, address: string, port = 53): Promise<MockDns> {
    const dns = new MockDns(address);
    const udp = await namespace.bindUdp(address, port);
    udp.on("message", (bytes, from) => {
      const reply = dns.#reply(packets.decode(bytes));
      const truncated = { ...reply, answers: [], flags: reply.flags! | packets.TRUNCATED_RESPONSE };
      const fits = packets.encodingLength(reply) <= MAX_UDP_BYTES;
      udp.send(packets.encode(fits ? reply : truncated), from.port, from.address);
    });
    const tcp = createServer((socket) => {
      let pending = Buffer.alloc(0);
      socket.on("data", (bytes) => {
        pending = Buffer.concat([pending, bytes]);
        while (pending.length >= 2 && pending.length >= 2 + pending.readUInt16BE()) {
          socket.write(packets.streamEncode(dns.#reply(packets.streamDecode(pending)!)));
          pending = pending.subarray(2 + pending.readUInt16BE());
        }
      });
    });
    await namespace.listen(tcp, address, port);
    return dns;
  }

  /** A function is called for each query, with the type that was asked for. `ttl` is in seconds. */
  set(name: string, records: DnsRecord[] | ((type: string) => DnsRecord[]), ttl = 300): void {
    this.#zone.set(name, { records: Array.isArray(records) ? () => records : records, ttl });
  }

  /** For mocks that resolve names themselves. It is no query. */
  addressOf(name: string): string | undefined {
    return this.#zone
      .get(name)
      ?.records("A")
      .find((record) => typeof record === "string");
  }

  /** How many queries of a type there were for a name. */
  count(name: string, type = "A"): number {
    return this.queries.filter((query) => query.name === name && query.type === type).length;
  }

  /** The queries whose name holds this text. */
  naming(text: string) {
    return this.queries.filter(({ name }) => name.includes(text));
  }

  #reply({ id, questions = [] }: Packet): Packet {
    const { name, type } = questions[0]!;
    this.queries.push({ name: name.toLowerCase(), type });
    const code = this.#zone.has(name.toLowerCase()) ? 0 : NXDOMAIN;
    const flags = packets.RECURSION_DESIRED | packets.RECURSION_AVAILABLE | code;
    return { type: "response", id, flags, questions, answers: this.#answers(name, type) };
  }

  #answers(name: string, type: string): Answer[] {
    const entry = this.#zone.get(name.toLowerCase());
    return (entry?.records(type) ?? []).flatMap((record) => {
      const typed =
        typeof record === "string" ? { type: isIPv6(record) ? "AAAA" : "A", data: record } : record;
      const answer = { name, ttl: entry!.ttl, ...typed } as Answer;
      if (typed.type === type) return [answer];
      return typed.type === "CNAME" ? [answer, ...this.#answers(typed.data as string, type)] : [];
    });
  }
}
