/** Values that E2B's SDKs have built in. It imports nothing, so that clients load it at no cost. */

/** Where they look for a sandbox's commands and files, and for its code interpreter. */
export const [ENVD_PORT, INTERPRETER_PORT] = [49983, 49999];

/** How they say "all traffic". So it covers IPv6 and every name too. */
export const ALL_TRAFFIC = "0.0.0.0/0";
