const MAX_RECORDED_LENGTH = 4096;

/** The SDKs' git helpers put passwords in command lines, in these two forms. */
const URL_CREDENTIALS = /(?<=:\/\/)[^\s/]+(?=@)/g;
const PASSWORD_LINE = /(?<=password=).*/gi;

/** A command line as the ledger may keep it: bounded, and without the credentials that can be recognised. */
export function recordable(argv: string[]): string[] {
  const masked = argv.map((argument) =>
    argument.replace(URL_CREDENTIALS, "***").replace(PASSWORD_LINE, "***"),
  );
  return masked.join("\0").slice(0, MAX_RECORDED_LENGTH).split("\0");
}
