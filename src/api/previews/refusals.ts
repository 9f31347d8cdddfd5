/** What a visitor gets in place of the app: JSON as E2B sends it or, in a browser, a page. */
import { hash } from "node:crypto";
import type { ServerResponse } from "node:http";
import type { GloveboxError } from "../../errors.ts";
import { ERROR_FORMS, retryHeaders } from "../errors.ts";
import { sendJson } from "../http.ts";
import { isNavigation } from "./visitor.ts";

const STYLE =
  ":root{color-scheme:light dark}body{font:1rem/1.5 system-ui,sans-serif;max-width:34rem;margin:20vh auto 0;" +
  "padding:0 1rem}h1{font-size:1.25rem}";
/** A refresh by `<meta>` does nothing if the URL has a fragment. */
const SCRIPT = "setTimeout(()=>location.reload(),1000)";
const RETRY = `<script>${SCRIPT}</script><noscript><meta http-equiv="refresh" content="1"></noscript>`;

const source = (text: string): string => `'sha256-${hash("sha256", text, "base64")}'`;
const POLICY = `default-src 'none'; style-src ${source(STYLE)}; script-src ${source(SCRIPT)}`;

const TITLES: Record<string, string> = {
  port_closed: "Waiting for the app to start",
  limit_reached: "This preview is busy",
  permission_denied: "This preview is private",
  sandbox_not_found: "This sandbox is not running",
};

export interface Refusal {
  status: number;
  code: string;
  message: string;
  headers?: Record<string, string>;
}

export function refusalOf(error: GloveboxError): Refusal {
  const { code, message } = error;
  const status = code === "sandbox_not_found" ? 502 : ERROR_FORMS[code].status;
  return { status, code, message, headers: retryHeaders(error) };
}

export function badResponse(port: number, problem: string): Refusal {
  const message =
    `The app on port ${port} sent no valid HTTP response: ${problem}. ` +
    "Check its log, and that the port is in httpsPorts if and only if it speaks TLS.";
  return { status: 502, code: "bad_response", message };
}

export function sendRefusal(
  response: ServerResponse,
  refusal: Refusal,
  subject: { sandboxId: string; port: number },
): void {
  const { status, code, message } = refusal;
  const headers = { "cache-control": "no-store", ...refusal.headers };
  if (!isNavigation(response.req))
    return sendJson(response, status, { ...subject, code: status, message, error_code: code }, headers);
  response.writeHead(status, {
    ...headers,
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": POLICY,
  });
  response.end(page(refusal));
}

function page({ code, message }: Refusal): string {
  const title = TITLES[code] ?? "This preview cannot be shown";
  const retries = code === "port_closed" || code === "limit_reached";
  return [
    '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">',
    `<title>${title}</title><style>${STYLE}</style>${retries ? RETRY : ""}`,
    `<h1>${title}</h1><p>${escapeHtml(message)}</p>`,
    retries ? "<p>This page tries again every second.</p>" : "",
  ].join("\n");
}

function escapeHtml(text: string): string {
  return text.replaceAll(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
}
