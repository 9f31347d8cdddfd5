/** Reads the server name and the protocols from a TLS ClientHello, however it is cut into records. */

export interface ClientHello {
  serverName: string | undefined;
  /** Offered by ALPN. */
  protocols: string[];
}

const HANDSHAKE_RECORD = 22;
const CLIENT_HELLO = 1;
const EXTENSION = { serverName: 0, protocols: 16 };
const RECORD_HEADER_BYTES = 5;
const MAX_RECORDS = 64;
const VERSION_AND_RANDOM_BYTES = 34;

/** Throws at any attempt to read past its end. */
class Cursor {
  #rest: Buffer;

  constructor(bytes: Buffer) {
    this.#rest = bytes;
  }

  get isEmpty(): boolean {
    return this.#rest.length === 0;
  }

  take(size: number): Buffer {
    if (size > this.#rest.length) throw new RangeError("the hello ends early");
    const taken = this.#rest.subarray(0, size);
    this.#rest = this.#rest.subarray(size);
    return taken;
  }

  number(size: number): number {
    return this.take(size).readUIntBE(0, size);
  }

  /** A field that starts with its length. */
  field(lengthSize: number): Buffer {
    return this.take(this.number(lengthSize));
  }
}

export function readClientHello(bytes: Buffer): ClientHello | "incomplete" | "malformed" {
  const fragments: Buffer[] = [];
  let [size, wanted] = [0, Infinity];
  for (let at = 0; size < wanted;) {
    if (bytes.length < at + RECORD_HEADER_BYTES) return "incomplete";
    const length = bytes.readUInt16BE(at + 3);
    if (bytes[at] !== HANDSHAKE_RECORD || length === 0 || fragments.length === MAX_RECORDS)
      return "malformed";
    at += RECORD_HEADER_BYTES + length;
    if (bytes.length < at) return "incomplete";
    fragments.push(bytes.subarray(at - length, at));
    size += length;
    if (size >= 4 && wanted === Infinity) wanted = 4 + Buffer.concat(fragments).readUIntBE(1, 3);
  }
  try {
    const message = new Cursor(Buffer.concat(fragments));
    return message.number(1) === CLIENT_HELLO ? parseBody(new Cursor(message.field(3))) : "malformed";
  } catch {
    return "malformed";
  }
}

function parseBody(body: Cursor): ClientHello {
  body.take(VERSION_AND_RANDOM_BYTES);
  // The session id, the cipher suites and the compression methods.
  for (const lengthSize of [1, 2, 1]) body.field(lengthSize);

  const names: string[] = [];
  const protocols: string[] = [];
  for (const extensions = new Cursor(body.isEmpty ? Buffer.alloc(0) : body.field(2)); !extensions.isEmpty;) {
    const [type, data] = [extensions.number(2), new Cursor(extensions.field(2))];
    if (type !== EXTENSION.serverName && type !== EXTENSION.protocols) continue;
    for (const list = new Cursor(data.field(2)); !list.isEmpty;) {
      if (type === EXTENSION.protocols) protocols.push(list.field(1).toString("latin1"));
      else if (list.number(1) === 0) names.push(list.field(2).toString("latin1"));
      else throw new RangeError("a name is of an unknown type");
    }
  }
  // The server might heed another one than the gate.
  if (names.length > 1) throw new RangeError("there are several names");
  return { serverName: names[0], protocols };
}
