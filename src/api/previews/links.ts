/** How a signed link's token travels: first in the URL, then in a cookie. */
import type { Header } from "../../http-hop.ts";
import type { PreviewLink } from "../../sandboxes/network.ts";
import { linkTokenOf } from "../../sandboxes/previews.ts";
import type { Sandbox } from "../../sandboxes/sandbox.ts";
import { originOf, type Site } from "./site.ts";
import type { Visitor } from "./visitor.ts";

const NAME = "glovebox_link";
/** A browser sends a cookie that was set as `=name=value` back as `name=value`. */
const OUR_COOKIE = new RegExp(`^[\\s=]*(?:__Host-)?${NAME}\\s*=`, "i");
const TOKEN_FORM = /^l[0-9a-f]{24}\.[0-9a-f]{64}$/;

export function linkUrl(site: Site, sandbox: Sandbox, link: PreviewLink): string {
  return `${originOf(site, sandbox.id, link.port)}/?${NAME}=${linkTokenOf(sandbox, link)}`;
}

/** Takes our parameter out of a URL, and leaves every other byte as it was. */
export function splitUrl(url: string): { clean: string; tokens: string[] } {
  const [, path = "", query = ""] = /^([^?]*)\??(.*)$/s.exec(url)!;
  const [ours, theirs] = partition(query.split("&"), (parameter) => parameter.startsWith(`${NAME}=`));
  if (ours.length === 0) return { clean: url, tokens: [] };
  return { clean: theirs.length > 0 ? `${path}?${theirs.join("&")}` : path, tokens: ours.map(valueOf) };
}

/** The same for a Cookie header. */
export function splitCookies(cookies: string): { clean: string; tokens: string[] } {
  const [ours, theirs] = partition(cookies.split(";"), isLinkCookie);
  return { clean: theirs.join(";").trim(), tokens: ours.map(valueOf) };
}

export function isLinkCookie(cookie: string): boolean {
  return OUR_COOKIE.test(cookie);
}

/** Goes by the form alone, so that it knows a link to any port of any sandbox. */
export function isLinkToken(text: string): boolean {
  return TOKEN_FORM.test(text);
}

/** `Partitioned` is what a browser that blocks third-party cookies still accepts in a frame. */
export function linkCookies(sandbox: Sandbox, link: PreviewLink, { scheme }: Visitor): Header[] {
  const maxAge = Math.ceil((link.expiresAt - Date.now()) / 1000);
  const cookie = `${NAME}=${linkTokenOf(sandbox, link)}; Path=/; Max-Age=${maxAge}; HttpOnly`;
  const secure: Header = ["Set-Cookie", `__Host-${cookie}; Secure; SameSite=None; Partitioned`];
  // Over plain HTTP, some browsers take a Secure cookie from localhost and none takes one from elsewhere.
  return scheme === "https" ? [secure] : [secure, ["Set-Cookie", `${cookie}; SameSite=Lax`]];
}

/** A Location for this path. Browsers read `//host` and `/\host` as other origins, and drop a leading `/.`. */
export function sameOriginLocation(path: string): string {
  return /^\/([\w?]|$)/.test(path) ? path : `/.${path}`;
}

function valueOf(pair: string): string {
  return pair.slice(pair.indexOf("=") + 1).trim();
}

function partition(items: string[], isOurs: (item: string) => boolean): [ours: string[], theirs: string[]] {
  return [items.filter(isOurs), items.filter((item) => !isOurs(item))];
}
