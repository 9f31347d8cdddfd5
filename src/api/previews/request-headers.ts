/** What an app is told about a request. It never sees a token that opens the API or a sandbox. */
import type { IncomingMessage } from "node:http";
import { endToEndHeaders, type Header, without } from "../../http-hop.ts";
import { accessDoorOf, SANDBOX_ID, sandboxIdIn } from "../../sandboxes/access-token.ts";
import { trafficDoorOf } from "../../sandboxes/previews.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import { isSameSecret } from "../../teams/passes.ts";
import { header } from "../http.ts";
import type { Services } from "../services.ts";
import { isLinkToken, splitCookies, splitUrl } from "./links.ts";
import { upgradeOf } from "./upgrades.ts";
import type { Visitor } from "./visitor.ts";

export const TRAFFIC_TOKEN_HEADER = "e2b-traffic-access-token";

const FOR_US = [TRAFFIC_TOKEN_HEADER, "e2b-sandbox-id", "e2b-sandbox-port", "host", "expect"];
/** CGI and its heirs read an underscore as a hyphen. */
const CLAIM_ABOUT_VISITOR = /^(x[-_]forwarded[-_].*|forwarded|x[-_]real[-_]ip)$/i;
/** Apps use these names too, so the value decides. */
export const MAY_HOLD_OUR_TOKEN = /^(x-access-token|x-api-key|authorization)$/i;

const CONSOLE_TOKEN = /^gb[sl]_/;

export function headersForApp(
  services: Services,
  sandbox: Sandbox,
  request: IncomingMessage,
  visitor: Visitor,
  host: string,
): Header[] {
  const headers: Header[] = [["Host", host]];
  // Trailers are not carried, and Node throws if a request that is not chunked announces them.
  for (const [name, given] of without(endToEndHeaders(request), ...FOR_US, "trailer")) {
    if (CLAIM_ABOUT_VISITOR.test(name)) continue;
    if (MAY_HOLD_OUR_TOKEN.test(name) && isOurToken(services, sandbox, given)) continue;
    const value = withoutLink(name.toLowerCase(), given);
    if (value !== "" || given === "") headers.push([name, value]);
  }
  if (visitor.address) headers.push(["X-Forwarded-For", visitor.address.toString()]);
  return [
    ...headers,
    ["X-Forwarded-Proto", visitor.scheme],
    ["X-Forwarded-Host", visitor.host],
    ...connectionHeaders(request),
  ];
}

function withoutLink(name: string, value: string): string {
  if (name === "cookie") return splitCookies(value).clean;
  return name === "referer" ? splitUrl(value).clean : value;
}

function isOurToken(
  { sandboxes, keys, passes, controlToken, site }: Services,
  sandbox: Sandbox,
  value: string,
): boolean {
  const token = value.replace(/^Bearer +/i, "");
  if (isSameSecret(token, controlToken) || passes.holderOf(trafficDoorOf(sandbox), token)) return true;
  if (isLinkToken(token) || CONSOLE_TOKEN.test(token)) return true;
  if (keys.identify(token)) return true;
  const named = sandboxes.find(sandboxIdIn(token) ?? "");
  // A cluster's host cannot check the token of a sandbox that another has.
  if (site && !named) return SANDBOX_ID.test(sandboxIdIn(token) ?? "");
  return named !== undefined && passes.holderOf(accessDoorOf(named), token) !== undefined;
}

/** Left to itself, Node would frame a body by its method: a GET's not at all, and an empty POST's in chunks. */
function connectionHeaders(request: IncomingMessage): Header[] {
  const [protocols, encoding] = [upgradeOf(request), header(request, "transfer-encoding")];
  const headers: Header[] = [["Connection", protocols ? "Upgrade" : "close"]];
  if (protocols) headers.push(["Upgrade", protocols]);
  if (encoding) headers.push(["Transfer-Encoding", encoding]);
  else if (header(request, "content-length") === undefined && !["GET", "HEAD"].includes(request.method!))
    headers.push(["Content-Length", "0"]);
  return headers;
}
