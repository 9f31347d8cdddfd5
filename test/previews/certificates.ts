/** Self-signed certificates, in folders that go when the test ends. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";

export const DOMAIN = "previews.test";

export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "glovebox-previews-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function makeCertificate(commonName = "previews") {
  const folder = scratchFolder();
  const [certPath, keyPath] = [join(folder, "fullchain.pem"), join(folder, "privkey.pem")];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(" ");
  const names = ["-subj", `/CN=${commonName}`, "-addext", `subjectAltName=DNS:*.${DOMAIN},DNS:builder.test`];
  execFileSync("openssl", [...request, ...names, "-out", certPath, "-keyout", keyPath], { stdio: "pipe" });
  const [cert, key] = [readFileSync(certPath, "utf8"), readFileSync(keyPath, "utf8")];
  return { folder, certPath, keyPath, cert, key };
}

export function tlsFlags({ certPath, keyPath }: { certPath: string; keyPath: string }): string[] {
  return ["--domain", DOMAIN, "--tls-cert", certPath, "--tls-key", keyPath, "--tls-port", "0"];
}
