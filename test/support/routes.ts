/** A valid request for each control-plane route that acts on one sandbox. The last one kills it. */
export function sandboxRoutes(sandboxId: string) {
  const path = `/sandboxes/${sandboxId}`;
  return [
    { method: "GET", path },
    { method: "GET", path: `${path}/metrics` },
    { method: "GET", path: `${path}/events` },
    { method: "POST", path: `${path}/connect`, json: { timeout: 3000 } },
    { method: "POST", path: `/v2${path}/connect`, json: { timeout: 3000 } },
    { method: "POST", path: `${path}/timeout`, json: { timeout: 3000 } },
    { method: "PATCH", path: `${path}/resources`, json: { memoryMB: 256 } },
    { method: "PUT", path: `${path}/network`, json: { denyOut: ["0.0.0.0/0"] } },
    { method: "GET", path: `${path}/network/suggestion` },
    { method: "PATCH", path: `${path}/previews`, json: { allowPublicTraffic: false } },
    { method: "POST", path: `${path}/links`, json: { port: 3000 } },
    { method: "GET", path: `${path}/links` },
    { method: "DELETE", path },
  ];
}
