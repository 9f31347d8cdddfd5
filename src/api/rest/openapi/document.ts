/** The OpenAPI document: what the routes declare, with what people and code generators need besides. */
import manifest from "../../../../package.json" with { type: "json" };
import type { App } from "../route.ts";
import { nameOf, successorOf, tagOf, TAGS } from "./names.ts";
import { nameBody, restate, restateParameter } from "./schemas.ts";
import { capitalised, type Document, type Operation, type Parameter } from "./shapes.ts";

export type Version = "3.0" | "3.1";

const HEAD = {
  info: {
    title: "Glovebox",
    version: manifest.version,
    description:
      "Self-hosted sandboxes for AI agents. The main job is createSandbox, runCommand and killSandbox. " +
      "`glovebox env` prints an API key.",
    license: { name: manifest.license, url: "https://www.apache.org/licenses/LICENSE-2.0" },
  },
  servers: [{ url: "/", description: "The server that gave this document." }],
};

const TEAM_HEADER: Parameter = {
  name: "Glovebox-Team",
  in: "header",
  required: true,
  description: "The team's name, percent-encoded.",
  schema: { type: "string" },
};

const NEXT_TOKEN = {
  "X-Next-Token": { description: "Absent on the last page.", schema: { type: "string" } },
};

export function documentOf(app: App, version: Version): Document {
  const declared =
    version === "3.1"
      ? app.getOpenAPI31Document({ openapi: "3.1.0", ...HEAD })
      : app.getOpenAPIDocument({ openapi: "3.0.3", ...HEAD });
  // Parts of it are the routes' own objects, and shared between them.
  const document = JSON.parse(JSON.stringify(declared)) as Document;
  const { paths, components } = document;
  for (const schema of Object.values(components.schemas)) restate(schema, components.schemas);

  const tags = new Map<string, string | undefined>(TAGS.map(([name, , description]) => [name, description]));
  for (const [path, operations] of Object.entries(paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      operation.operationId = nameOf(method, path, paths);
      const tag = tagOf(path);
      operation.tags = [tag];
      tags.set(tag, tags.get(tag));
      describeAccess(operation, path, version);
      describeMessages(operation, document);
      const successor = successorOf(method, path, paths);
      if (!successor) continue;
      operation.deprecated = true;
      addToDescription(operation, `It is kept for E2B's older clients. Use ${successor}.`);
    }
  }
  return { ...document, tags: Array.from(tags, ([name, description]) => ({ name, description })) };
}

function describeAccess(operation: Operation, path: string, version: Version): void {
  const [needs] = (operation.security ??= []);
  if (needs?.controlToken && !path.startsWith("/control/"))
    operation.parameters = [...(operation.parameters ?? []), TEAM_HEADER];
  if (!needs?.apiKey) return;
  addToDescription(operation, `The key's least role is ${needs.apiKey[0]}.`);
  // In 3.0 only OAuth may have such a list.
  if (version === "3.0") needs.apiKey = [];
}

function describeMessages(operation: Operation, { components: { schemas } }: Document): void {
  const { parameters = [], requestBody, responses } = operation;
  for (const parameter of parameters) restateParameter(parameter);
  if (parameters.some(({ name }) => name === "nextToken")) responses[200]!.headers = NEXT_TOKEN;
  const name = capitalised(operation.operationId!.replace(/(V1|AsOperator)$/, ""));
  if (requestBody) nameBody(requestBody, `${name}Request`, schemas);
  for (const response of Object.values(responses)) nameBody(response, `${name}Response`, schemas);
}

function addToDescription(operation: Operation, sentence: string): void {
  operation.description = [operation.description, sentence].filter(Boolean).join(" ");
}
