/** A thread that stops a cell which is too busy to hear its interrupt. The main thread then hears it. */
import { Session } from "node:inspector";
import { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { workerData } from "node:worker_threads";

const PATIENCE_MS = 250;

/** @type {{running: Int32Array, interrupts: number}} */
const { running, interrupts } = workerData;
const session = new Session();
session.connectToMainThread();

for await (const _ of new Socket({ fd: interrupts, writable: false })) {
  const cell = Atomics.load(running, 0);
  await sleep(PATIENCE_MS);
  if (cell !== 0 && Atomics.load(running, 0) === cell) session.post("Runtime.terminateExecution");
}
