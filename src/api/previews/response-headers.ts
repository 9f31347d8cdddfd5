/** What a visitor is told of an app's response. An app may say what it likes about its own origin, and no other. */
import type { IncomingMessage } from "node:http";
import { endToEndHeaders, type Header, without } from "../../http-hop.ts";
import { isLinkCookie } from "./links.ts";

const NEVER_PASSED = [
  // Trailers are not carried.
  "trailer",
  // This clears the cookies of the whole site, other sandboxes' included.
  "clear-site-data",
  // This has an nginx in front serve something else, even a location that is marked internal.
  "x-accel-redirect",
];

/** A browser remembers each of these for the origin that sent it. */
const OUTLASTS_RESPONSE = [
  "set-cookie",
  "cache-control",
  "alt-svc",
  "strict-transport-security",
  "nel",
  "report-to",
];

const SET_BY_API = ["access-control-allow-origin", "access-control-expose-headers"];

export interface Audience {
  /** The request came with routing headers, so the response is seen as the API's. */
  isOnApiOrigin: boolean;
  /** Not everyone may see the response, so no shared cache may keep it. */
  isRestricted: boolean;
}

export function headersForVisitor(answer: IncomingMessage, audience: Audience): Header[] {
  const headers = without(endToEndHeaders(answer), ...NEVER_PASSED);
  if (audience.isOnApiOrigin) {
    return [
      ...without(headers, ...OUTLASTS_RESPONSE, ...SET_BY_API),
      ["Cache-Control", "no-store"],
      ["Content-Security-Policy", "sandbox"],
    ];
  }
  const confined = headers.flatMap(([name, value]): Header[] => {
    if (name.toLowerCase() !== "set-cookie") return [[name, value]];
    return isLinkCookie(value) ? [] : [[name, value.replaceAll(/;\s*domain\s*=[^;]*/gi, "")]];
  });
  return audience.isRestricted ? [...confined, ["Cache-Control", "private"]] : confined;
}
