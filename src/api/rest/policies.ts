/** Named network policies. */
import { createRoute, z } from "@hono/zod-openapi";
import { ALL_TRAFFIC } from "../../e2b-constants.ts";
import { checkAllowlist, denialsOf } from "../../sandboxes/charters.ts";
import { splitName } from "../../templates/names.ts";
import type { Services } from "../services.ts";
import { Limits, PolicyName, rules } from "./network-schemas.ts";
import { ADMIN, type App, body, CONTROL_TOKEN, FAILURE, json, READ_ONLY } from "./route.ts";

const NewPolicy = z
  .strictObject({ allowOut: rules().optional(), denyOut: rules().optional(), limits: Limits.default({}) })
  .refine(({ allowOut, denyOut }) => !allowOut?.length || denyOut?.length, {
    error: `allowOut only makes exceptions to denyOut. To close the rest, add denyOut: ["${ALL_TRAFFIC}"]`,
  });

const Policy = z
  .object({
    name: z.string(),
    allowOut: z.array(z.string()),
    denyOut: z.array(z.string()),
    limits: Limits,
    isCeiling: z.boolean().describe("It binds every sandbox of the team."),
    templates: z.array(z.string()),
  })
  .openapi("Policy");

const ONE = { path: "/policies/{name}", security: ADMIN } as const;
const params = z.object({ name: PolicyName });
const DONE = { 204: { description: "It is done." }, ...FAILURE };

const list = createRoute({
  method: "get",
  path: "/policies",
  summary: "List the team's policies",
  security: READ_ONLY,
  responses: { 200: json(z.array(Policy), "By name."), ...FAILURE },
});

const get = createRoute({
  ...ONE,
  method: "get",
  security: READ_ONLY,
  summary: "Describe a policy",
  request: { params },
  responses: { 200: json(Policy, "The policy."), ...FAILURE },
});

const set = createRoute({
  ...ONE,
  method: "put",
  summary: "Create or replace a policy, for running sandboxes too",
  request: { params, body: body(NewPolicy) },
  responses: { 200: json(Policy, "The policy."), ...FAILURE },
});

const remove = createRoute({
  ...ONE,
  method: "delete",
  summary: "Delete a policy that nothing uses",
  request: { params },
  responses: DONE,
});

export function addPolicyRoutes(app: App, { policies, sandboxes, sources }: Services): void {
  app.openapi(list, (context) =>
    context.json(
      policies.list(context.get("teamId")).toSorted((a, b) => (a.name < b.name ? -1 : 1)),
      200,
    ),
  );

  app.openapi(get, (context) =>
    context.json(policies.get(context.get("teamId"), context.req.valid("param").name), 200),
  );

  app.openapi(set, async (context) => {
    const fields = context.req.valid("json");
    checkAllowlist(fields);
    const content = { allowOut: fields.allowOut ?? [], denyOut: denialsOf(fields), limits: fields.limits };
    return context.json(await policies.set(context.var, context.req.valid("param").name, content), 200);
  });

  app.openapi(remove, async (context) => {
    const { name } = context.req.valid("param");
    await policies.delete(context.var, name, () => sandboxes.countWithPolicy(context.get("teamId"), name));
    return context.body(null, 204);
  });

  for (const [method, verb] of [
    ["put", "Attach"],
    ["delete", "Detach"],
  ] as const) {
    const ceiling = createRoute({
      method,
      path: "/policies/{name}/team",
      summary: `${verb} a policy as the team's ceiling. Only the operator may`,
      security: CONTROL_TOKEN,
      request: { params },
      responses: DONE,
    });
    app.openapi(ceiling, async (context) => {
      await policies.setCeiling(context.var, context.req.valid("param").name, method === "put");
      return context.body(null, 204);
    });

    const attachment = createRoute({
      method,
      path: "/policies/{name}/templates/{template}",
      summary: `${verb} a template's policy, for sandboxes that are created from now on`,
      security: ADMIN,
      request: { params: params.extend({ template: z.string().max(256) }) },
      responses: DONE,
    });
    app.openapi(attachment, async (context) => {
      const { name, template } = context.req.valid("param");
      if (method === "put") await sources.checkExists(context.get("teamId"), template);
      await policies.setAttached(context.var, name, splitName(template).name, method === "put");
      return context.body(null, 204);
    });
  }
}
