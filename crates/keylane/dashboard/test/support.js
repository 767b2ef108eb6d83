// Starts real keylane processes and a real browser on loopback, and stops them when the test ends.

/** @import { TestContext } from "node:test" */
/** @import { AddressInfo } from "node:net" */

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

/** Long enough for a busy machine. Only a failing test waits this long. */
const TIMEOUT_MS = 120_000;
const BINARY =
  process.env.KEYLANE_BINARY ?? fileURLToPath(new URL("../../../../target/debug/keylane", import.meta.url));
const CHROMIUM_FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/**
 * @template T
 * @param {string} description
 * @param {() => T | Promise<T>} probe
 * @returns {Promise<NonNullable<T>>} the first truthy result
 */
export async function waitUntil(description, probe) {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`timed out waiting until ${description}`);
}

/**
 * Runs a program that must succeed, and returns its output.
 *
 * @param {string} program
 * @param {string} line arguments, split at spaces
 */
export async function runCommand(program, line, input = "") {
  const running = promisify(execFile)(program === "keylane" ? BINARY : program, line.split(" "));
  running.child.stdin?.end(input);
  return (await running).stdout;
}

/**
 * Starts keylane, and waits until it prints the address that `pattern` captures.
 *
 * @param {TestContext} test
 * @param {string} line arguments, split at spaces
 * @param {RegExp} pattern
 * @param {Record<string, string>} [env]
 */
export async function startKeylane(test, line, pattern, env = {}) {
  const child = spawn(BINARY, line.split(" "), { env });
  const exited = once(child, "exit");
  test.after(() => void child.kill("SIGKILL"));
  let output = "";
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (chunk) => {
      output += chunk;
    });
  const address = await waitUntil(`keylane ${line} is up`, () => {
    if (child.exitCode !== null) throw new Error(`keylane ${line} has ended: ${output}`);
    return output.match(pattern)?.[1];
  });
  const stop = async () => {
    child.kill("SIGTERM");
    const [code] = await exited;
    return code;
  };
  return { address, stop, getOutput: () => output };
}

/**
 * Starts an HTTP handler that responds 500 if `getError` returns a message for the body, and records the other bodies.
 *
 * @param {TestContext} test
 * @param {(body: string) => string | undefined} getError
 */
export async function startEndpoint(test, getError) {
  /** @type {string[]} */
  const handled = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const error = getError(body);
    if (error === undefined) handled.push(body);
    response.writeHead(error === undefined ? 200 : 500).end(error);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}/`, handled };
}

/**
 * Opens a page. `errors` collects script errors, Content Security Policy violations and requests to any other origin.
 *
 * @param {TestContext} test
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function openPage(test, url, options) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: CHROMIUM_FLAGS, timeout: TIMEOUT_MS });
  test.after(() => browser.close());
  const page = await browser.newPage(options);
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || errors.push(request.url()));
  await page.goto(url);
  return { page, errors };
}
