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

export function collectVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [name = "", ...rest] = text.split("=");
  const value = rest.length > 0 ? rest.join("=") : process.env[name];
  if (name === "" || value === undefined) {
    throw new InvalidArgumentError("Expected NAME=VALUE, or the name of a variable that is set.");
  }
  return { ...earlier, [name]: value };
}

export function collect(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
