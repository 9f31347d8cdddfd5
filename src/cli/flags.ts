/** Parses the values of flags. The server checks them against its own limits. */
import { InvalidArgumentError } from "commander";

function numberParser(pattern: RegExp, isValid: (value: number) => boolean, expected: string) {
  return (text: string): number => {
    if (!pattern.test(text) || !isValid(Number(text)))
      throw new InvalidArgumentError(`Expected ${expected}.`);
    return Number(text);
  };
}

const WHOLE = /^\d{1,9}$/;
/** Six digits of seconds fit in a timer. */
const DECIMAL = /^\d{1,6}(\.\d+)?$/;

export const positiveInteger = numberParser(
  WHOLE,
  (value) => value > 0,
  "a whole number above 0, with no unit",
);
export const positiveNumber = numberParser(
  DECIMAL,
  (value) => value > 0,
  "a number above 0 and below a million, with no unit",
);
export const count = numberParser(WHOLE, () => true, "a whole number");
export const listeningPort = numberParser(WHOLE, (value) => value <= 65535, "a port from 0 to 65535");

export const sandboxPort = numberParser(
  WHOLE,
  (value) => value > 0 && value <= 65535,
  "a port from 1 to 65535",
);
/** Fifteen digits are exact in a double. */
export const byteCount = numberParser(
  /^\d{1,15}$/,
  (value) => value > 0,
  "a number of bytes above 0, with no unit",
);

export function isDay(text: string): boolean {
  // A date past its month's end is read as one in the next month.
  return /^\d{4}-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text) === true;
}

export function day(text: string): string {
  if (!isDay(text)) throw new InvalidArgumentError("Expected a day as YYYY-MM-DD, such as 2026-11-20.");
  return text;
}

export interface PortPair {
  local?: number;
  remote: number;
}

export function portPair(text: string): PortPair {
  const [, local, remote] = /^(?:(\d+):)?(\d+)$/.exec(text) ?? [];
  if (remote === undefined)
    throw new InvalidArgumentError("Expected PORT or LOCAL:PORT, such as 5432 or 15432:5432.");
  return { local: local === undefined ? undefined : listeningPort(local), remote: sandboxPort(remote) };
}

const SECONDS_IN: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };

/** In seconds. */
export function duration(text: string): number {
  const [, amount, unit = ""] = /^(\d{1,9})\s*([smhd])$/.exec(text.trim().replace(/^0$/, "0s")) ?? [];
  if (amount === undefined)
    throw new InvalidArgumentError("Expected a number and a unit, such as 90s, 15m, 12h or 30d.");
  return Number(amount) * SECONDS_IN[unit]!;
}

/** A number of seconds, or a duration. */
export function seconds(text: string): number {
  const amount = WHOLE.test(text) ? Number(text) : duration(text);
  if (amount === 0) throw new InvalidArgumentError("Expected a time above 0.");
  return amount;
}

/** Likewise, or with a fraction, and within what a timer can count. */
export function timeLimit(text: string): number {
  const amount = /[smhd]$/.test(text) ? duration(text) : DECIMAL.test(text) ? Number(text) : 0;
  if (amount > 0 && amount < 1_000_000) return amount;
  throw new InvalidArgumentError(
    "Expected seconds, or a time such as 90s, 15m or 2h, above 0 and below a million seconds.",
  );
}

/** As ISO 8601. A duration counts from now in the given direction, and a day begins at midnight UTC. */
export function momentParser(direction: 1 | -1): (text: string) => string {
  return (text) => {
    if (/^\d+\s*[smhd]$/.test(text))
      return new Date(Date.now() + direction * 1000 * duration(text)).toISOString();
    const isIso = /^\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?$/.test(text);
    if (isIso && isDay(text.slice(0, 10)) && !Number.isNaN(Date.parse(text)))
      return new Date(text).toISOString();
    throw new InvalidArgumentError(
      "Expected a duration such as 12h, a day such as 2030-01-31, or a time with its zone such as 2030-01-31T09:00Z.",
    );
  };
}

export function onOrOff(text: string): boolean {
  if (!/^(on|off)$/i.test(text)) throw new InvalidArgumentError('Expected "on" or "off".');
  return text.toLowerCase() === "on";
}

/** Gives each variable the reference that the server replaces with the secret's placeholder. */
export function collectSecret(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, variable = "", name = variable] = /^([A-Za-z_]\w*)(?:=([^{}]+))?$/.exec(text) ?? [];
  if (variable === "") {
    throw new InvalidArgumentError(
      "Expected VARIABLE=NAME, or a NAME that suits a variable too (letters, digits and _).",
    );
  }
  return { ...earlier, [variable]: `\${e2b.secrets.${name.toLowerCase()}}` };
}

export function collectVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [name = "", ...rest] = text.split("=");
  const value = rest.length > 0 ? rest.join("=") : process.env[name];
  if (name === "" || value === undefined) {
    throw new InvalidArgumentError("Expected NAME=VALUE, or the name of a variable that is set.");
  }
  return { ...earlier, [name]: value };
}

export function collectPair(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, key, value = ""] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (key === undefined) throw new InvalidArgumentError("Expected KEY=VALUE.");
  return { ...earlier, [key]: value };
}

export interface Mount {
  name: string;
  path: string;
  readOnly: boolean;
}

export function collectMount(text: string, earlier: Mount[] = []): Mount[] {
  const [, name, path = "", access = "rw"] = /^(\w[\w.-]*):(\/[^:]*)(?::(ro|rw))?$/i.exec(text) ?? [];
  if (name === undefined)
    throw new InvalidArgumentError(
      'Expected a volume and a full path, as in data:/mnt/data or data:/mnt/data:ro. A folder of yours goes in with "glovebox cp".',
    );
  return [...earlier, { name, path, readOnly: access.toLowerCase() === "ro" }];
}

export function collect(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
