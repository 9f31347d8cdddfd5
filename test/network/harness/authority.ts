/** A certificate authority for mock hosts. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync } from "node:fs";
import { isIP } from "node:net";
import { join } from "node:path";

export interface Identity {
  key: string;
  cert: string;
}

const NEW_CERTIFICATE =
  "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";

export class Authority {
  readonly #folder: string;

  constructor(parentFolder: string) {
    this.#folder = mkdtempSync(join(parentFolder, "ca-"));
    this.#make("ca", [], ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]);
  }

  /** The PEM file that `--extra-ca` takes. */
  get path(): string {
    return join(this.#folder, "ca.pem");
  }

  get pem(): string {
    return readFileSync(this.path, "utf8");
  }

  /** For names, wildcards and addresses. */
  issue(...hosts: string[]): Identity {
    const names = hosts.map((host) => `${isIP(host) ? "IP" : "DNS"}:${host}`).join(",");
    const extensions = [`subjectAltName=${names}`, "extendedKeyUsage=serverAuth"];
    return this.#make("host", ["-CA", "ca.pem", "-CAkey", "ca.key"], extensions);
  }

  #make(name: string, signer: string[], extensions: string[]): Identity {
    const args = [
      ...`${NEW_CERTIFICATE} -subj /CN=mock-${name} -keyout ${name}.key -out ${name}.pem`.split(" "),
      ...signer,
      ...[...extensions, "subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"].flatMap((extension) => [
        "-addext",
        extension,
      ]),
    ];
    execFileSync("openssl", args, { cwd: this.#folder, stdio: "pipe" });
    const read = (suffix: string): string => readFileSync(join(this.#folder, name + suffix), "utf8");
    return { key: read(".key"), cert: read(".pem") };
  }
}
