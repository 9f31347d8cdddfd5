/** The S3 server is slow to start, so the suites that need it share this file, and with it the server. */
import "./blobs.suite.ts";
import "./snapshots.suite.ts";
import "./bucket-api.suite.ts";
import "./bucket-proxy.suite.ts";
import "./mounts.suite.ts";
