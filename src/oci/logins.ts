/** Turns what a build brought into the `USER:PASSWORD` that a registry takes. */
import { AwsV4Signer } from "aws4fetch";
import { GloveboxError, invalid } from "../errors.ts";
import type { Login } from "./image.ts";
import type { Transport } from "./transport.ts";

type AwsLogin = Extract<Login, { type: "aws" }>;

export async function credentialsOf(
  login: Login,
  transport: Transport,
  signal: AbortSignal,
): Promise<string> {
  switch (login.type) {
    case "registry":
      return `${login.username}:${login.password}`;
    case "gcp":
      return `_json_key:${login.serviceAccountJson.trim()}`;
    case "aws":
      return askEcr(login, transport, signal);
  }
}

async function askEcr(login: AwsLogin, transport: Transport, signal: AbortSignal): Promise<string> {
  const [region, accessKeyId] = [login.awsRegion.trim().toLowerCase(), login.awsAccessKeyId.trim()];
  const secretAccessKey = login.awsSecretAccessKey.trim();
  if (!/^[a-z]{2,4}(-[a-z]{1,20}){1,3}-\d{1,2}$/.test(region))
    throw invalid("The AWS region is a name such as eu-west-1.");
  if (!/^\w{1,128}$/.test(accessKeyId) || !secretAccessKey)
    throw invalid("The AWS access key's id has only letters and digits, and its secret may not be empty.");
  const body = "{}";
  const { url, headers } = await new AwsV4Signer({
    url: `https://api.ecr.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}/`,
    method: "POST",
    headers: {
      "content-type": "application/x-amz-json-1.1",
      "x-amz-target": "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken",
    },
    body,
    service: "ecr",
    region,
    accessKeyId,
    secretAccessKey,
  }).sign();
  const reply = await transport.send({
    url,
    isTrusted: false,
    headers: Object.fromEntries(headers),
    body,
    signal,
  });
  if (reply.status === 429 || reply.status >= 500) throw await reply.failure();
  const { authorizationData, __type: type } = await reply.json();
  const { authorizationToken } = Object(Array.isArray(authorizationData) && authorizationData[0]) as Record<
    string,
    unknown
  >;
  if (typeof authorizationToken === "string") return Buffer.from(authorizationToken, "base64").toString();
  throw new GloveboxError(
    "permission_denied",
    `AWS refused the keys (${typeof type === "string" ? type.slice(0, 100) : reply.status}). They need the permission ecr:GetAuthorizationToken.`,
  );
}
