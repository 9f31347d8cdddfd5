/** A mock API and npm registry, on ports 80 and 443. */
import { createHash } from "node:crypto";
import { createServer, type RequestListener } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { Identity } from "../../test/network/harness/authority.ts";
import { type Files, npmPackage, serveFiles } from "../../test/network/mocks/registries.ts";

export interface WebHostSettings {
  name: string;
  address: string;
  identity: Identity;
  /** `/private` demands this. */
  token: string;
  packages: string[];
}

const FILES_IN_PACKAGE = 8;
const RANDOM_BYTES_IN_FILE = 12_000;
const ANSWER = JSON.stringify({ padding: "x".repeat(1000), status: "all done" });

const { name, address, identity, token, packages }: WebHostSettings = JSON.parse(process.argv[2]!);

function sourcesOf(packageName: string): Files {
  const text = (n: number): string =>
    createHash("shake256", { outputLength: RANDOM_BYTES_IN_FILE })
      .update(`${packageName}/${n}`)
      .digest("hex");
  return Object.fromEntries(Array.from({ length: FILES_IN_PACKAGE }, (_, n) => [`part${n}.txt`, text(n)]));
}

const files = packages.map((each) => npmPackage(`https://${name}`, each, sourcesOf(each)));
const registry = serveFiles(Object.assign({}, ...files));

const answer: RequestListener = (request, response) => {
  if (request.url !== "/" && request.url !== "/private") return void registry(request, response);
  if (request.url === "/private" && request.headers.authorization !== `Bearer ${token}`)
    response.statusCode = 401;
  response.setHeader("Content-Type", "application/json").end(ANSWER);
};

createServer(answer).listen({ host: address, port: 80 }, () => {
  createTlsServer(identity, answer).listen({ host: address, port: 443, backlog: 4096 }, () =>
    process.send!("ready"),
  );
});
process.on("disconnect", () => process.exit());
