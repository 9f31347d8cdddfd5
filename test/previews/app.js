/** The app that the tests run in a sandbox. Each port is another kind of server. */
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { createServer as createTcpServer } from "node:net";
import { WebSocketServer } from "ws";

const BLOCK = Buffer.alloc(64 * 1024, "x");
const state = { open: 0, flooded: 0, requests: 0 };
const streams = new Set();

function count(closable) {
  state.open++;
  closable.once("close", () => state.open--);
}

function pour(writable, bytes, onBlock = () => {}) {
  const more = () => {
    do onBlock();
    while (writable.write(bytes));
  };
  writable.on("drain", more);
  more();
}

const describe = ({ method, url, headers, rawHeaders }) => ({ method, url, headers, rawHeaders });

const ROUTES = {
  "/state": (request, response) => json(response, state),
  "/favicon.ico": (request, response) => response.writeHead(404).end(),
  "/echo": (request, response) => request.pipe(response),
  "/page": (request, response) =>
    response.setHeader("Content-Type", "text/html").end("<!doctype html><h1>The app</h1>"),
  "/events"(request, response) {
    count(response);
    streams.add(response);
    response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
  },
  "/emit"(request, response) {
    for (const stream of streams) stream.write("data: tick\n\n");
    response.end();
  },
  "/flood"(request, response) {
    count(response);
    pour(response, BLOCK, () => (state.flooded += BLOCK.length));
  },
  "/hold"(request, response) {
    count(response);
  },
  "/refuse": (request, response) => response.writeHead(413).end("too much"),
};

function json(response, value) {
  response.setHeader("Content-Type", "application/json").end(JSON.stringify(value));
}

function serve(request, response) {
  const route = ROUTES[request.url.split("?")[0]];
  if (route) return route(request, response);
  state.requests++;
  let body = "";
  request.setEncoding("utf8").on("data", (text) => (body += text));
  request.on("end", () =>
    json(response, { ...describe(request), body, isTls: "encrypted" in request.socket }),
  );
}

function withWebSockets(server) {
  new WebSocketServer({ server }).on("connection", (socket, request) => {
    count(socket);
    socket.on("error", () => {}).on("message", (data, binary) => socket.send(data, { binary }));
    socket.send(JSON.stringify(describe(request)));
  });
  return server;
}

/** Answers with the bytes in the query's `first`, then with those in `forever` until it is stopped. */
function scripted(socket) {
  count(socket);
  socket.on("error", () => {});
  socket.once("data", (head) => {
    const query = new URLSearchParams(head.toString().split(" ")[1].split("?")[1]);
    const bytes = (name) => Buffer.from(query.get(name) ?? "", "base64url");
    socket.write(bytes("first"));
    if (query.has("forever")) pour(socket, Buffer.concat(Array(100).fill(bytes("forever"))));
    else socket.end();
  });
}

/** Echoes, and speaks once more after the client has finished. */
function echo(socket) {
  count(socket);
  socket.on("error", () => {}).on("end", () => socket.end("bye"));
  socket.pipe(socket, { end: false });
}

const servers = [
  withWebSockets(createServer(serve)).listen(3000, "127.0.0.1", 1024),
  createServer(serve).listen(3001, "::1"),
  createTcpServer(scripted).listen(3002, "127.0.0.1"),
  createTcpServer({ allowHalfOpen: true }, echo).listen(3003, "127.0.0.1"),
];
if (existsSync("tls.pem")) {
  const pem = readFileSync("tls.pem");
  servers.push(withWebSockets(createTlsServer({ cert: pem, key: pem }, serve)).listen(3443, "127.0.0.1"));
}
await Promise.all(servers.map((server) => once(server, "listening")));
console.log("ready");
