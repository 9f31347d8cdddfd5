/** A registry that a test can make misbehave. It is the handler of a mock host, or of any HTTP server. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Blob, TestImage } from "../support/registry.ts";

/** Returns something if it has answered. `blob` is what would be served. */
export type Fault = (request: IncomingMessage, response: ServerResponse, blob: Blob | undefined) => unknown;

export class MockRegistry {
  fault: Fault = () => undefined;
  readonly #blobs = new Map<string, Blob>();

  /** `name` has a tag. */
  add(name: string, { manifest, config, layers }: TestImage): void {
    const [repository, tag] = name.split(":");
    this.#blobs.set(`/v2/${repository}/manifests/${tag}`, manifest);
    this.#blobs.set(`/v2/${repository}/manifests/${manifest.digest}`, manifest);
    for (const blob of [config, ...layers]) this.#blobs.set(`/v2/${repository}/blobs/${blob.digest}`, blob);
  }

  readonly handler = (request: IncomingMessage, response: ServerResponse): void => {
    const blob = this.#blobs.get(request.url!.split("?")[0]!);
    if (this.fault(request, response, blob)) return;
    if (!blob) return void response.writeHead(404).end();
    const { bytes, mediaType } = blob;
    const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range ?? "")?.[1] ?? 0);
    const range = start > 0 && { "content-range": `bytes ${start}-${bytes.length - 1}/${bytes.length}` };
    const headers = { "content-type": mediaType, "content-length": bytes.length - start, ...range };
    response.writeHead(range ? 206 : 200, headers).end(bytes.subarray(start));
  };
}
