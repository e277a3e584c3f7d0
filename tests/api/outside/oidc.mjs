// Signs in to a gateway through oidc-provider, with the configuration of the guide in docs/administrators.md.
// Usage: node oidc.mjs BINARY TOOLS, where TOOLS has the `node_modules` that `.ci/outside/oidc` installs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const [binary, toolsDirectory] = process.argv.slice(2).map((argument) => path.resolve(argument));
const { default: Provider } = createRequire(path.join(toolsDirectory, "package.json"))("oidc-provider");

const TOKEN_SECONDS = 4;
const PERSON_ID = "reviewer@example.com";
const MACHINE_SECRET = randomUUID();
let isAccountDisabled = false;

const issuerServer = http.createServer();
await once(issuerServer.listen(0, "127.0.0.1").unref(), "listening");
const issuerUrl = `http://127.0.0.1:${issuerServer.address().port}`;

function generateKey(alg) {
  const [type, options] = alg === "EdDSA" ? ["ed25519"] : ["rsa", { modulusLength: 2048 }];
  return { ...generateKeyPairSync(type, options).privateKey.export({ format: "jwk" }), alg, kid: randomUUID() };
}

// Replaces the provider with one that has only `key`. Its grants are in `MapAdapter`, and survive.
function startProvider(key) {
  const client = { redirect_uris: [], response_types: [], id_token_signed_response_alg: key.alg };
  const claims = { email: PERSON_ID, email_verified: true, groups: ["support"] };
  const provider = new Provider(issuerUrl, {
    adapter: MapAdapter,
    jwks: { keys: [key] },
    cookies: { keys: [MACHINE_SECRET] },
    clients: [
      {
        ...client,
        client_id: "countersign",
        token_endpoint_auth_method: "none",
        grant_types: ["urn:ietf:params:oauth:grant-type:device_code", "refresh_token"],
      },
      { ...client, client_id: "machine", client_secret: MACHINE_SECRET, grant_types: ["client_credentials"] },
    ],
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    conformIdTokenClaims: false,
    findAccount: (_, sub) => (isAccountDisabled ? undefined : { accountId: sub, claims: () => ({ sub, ...claims }) }),
    extraTokenClaims: () => claims,
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: () => ({ scope: "", audience: "countersign", accessTokenFormat: "jwt", jwt: { sign: { alg: key.alg } } }),
      },
    },
    rotateRefreshToken: true,
    ttl: { IdToken: TOKEN_SECONDS },
  });
  issuerServer.removeAllListeners("request").on("request", provider.callback());
}

class MapAdapter {
  static records = new Map();
  constructor(model) {
    this.model = model;
  }
  async upsert(id, payload) {
    MapAdapter.records.set(`${this.model}:${id}`, payload);
  }
  async find(id) {
    return MapAdapter.records.get(`${this.model}:${id}`);
  }
  async findByUid(uid) {
    return MapAdapter.records.values().find((payload) => payload.kind === this.model && payload.uid === uid);
  }
  async findByUserCode(userCode) {
    return MapAdapter.records.values().find((payload) => payload.userCode === userCode);
  }
  async consume(id) {
    (await this.find(id)).consumed = Math.floor(Date.now() / 1000);
  }
  async destroy(id) {
    MapAdapter.records.delete(`${this.model}:${id}`);
  }
  async revokeByGrantId(grantId) {
    MapAdapter.records.forEach((payload, id) => payload.grantId === grantId && MapAdapter.records.delete(id));
  }
}

// Follows redirects and submits each page's first form, as a browser would, until a page has none.
async function approveInBrowser(url) {
  const cookies = new Map();
  let body;
  for (let pageCount = 0; pageCount < 20; pageCount += 1) {
    assert.equal(new URL(url).origin, issuerUrl);
    const cookie = [...cookies].map((pair) => pair.join("=")).join("; ");
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers: { cookie }, redirect: "manual" });
    for (const header of response.headers.getSetCookie()) cookies.set(...header.split(";")[0].split("="));
    const page = await response.text();
    assert.ok(response.status < 400, page);
    const target = response.headers.get("location") ?? page.match(/<form[^>]* action="([^"]+)"/)?.[1];
    if (!target) return;
    const fields = [...page.matchAll(/type="hidden" name="([^"]+)" value="([^"]*)"/g)].map((match) => match.slice(1));
    body = response.status === 200 ? new URLSearchParams([...fields, ["login", "subject-1"], ["password", "any"]]) : undefined;
    url = new URL(target, url);
  }
  assert.fail("the sign-in did not finish within 20 pages");
}

using directory = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "countersign-oidc-"));
const workspace = path.join(directory.path, "workspace");
const env = { ...process.env, COUNTERSIGN_DIR: workspace, XDG_STATE_HOME: directory.path, COUNTERSIGN_TOKEN: undefined };

async function runCommand(commandArguments, { token, input, expectedStatus = 0 } = {}) {
  const child = spawn(binary, commandArguments, { env: { ...env, COUNTERSIGN_TOKEN: token } });
  child.stdin.end(input);
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "exit")]);
  assert.equal(status, expectedStatus, `${commandArguments.join(" ")}: ${stdout}${stderr}`);
  return (status === 0 ? stdout : stderr).trim();
}

function readIdToken() {
  const [file] = fs.globSync(path.join(directory.path, "countersign/sessions/*.json"));
  return JSON.parse(fs.readFileSync(file)).id_token.encoded;
}

// Each TOML block of the guide begins with a comment that names its file.
await runCommand(["init", "--empty"]);
const guide = fs.readFileSync(path.join(import.meta.dirname, "../../../docs/administrators.md"), "utf8");
const section = guide.split("\n## ").find((section) => section.startsWith("From nothing"));
const blocks = [...section.matchAll(/```toml\n *# (\S+)\n(.*?)```/gs)];
assert.ok(blocks.length > 0 && blocks.flatMap(([, , content]) => content.trim().split("\n")).length < 30);
for (const [, file, content] of blocks) {
  fs.appendFileSync(path.join(workspace, file), `\n${content.replace(/https:\/\/login[^"]+/, issuerUrl)}`);
}
await runCommand(["check"]);

startProvider(generateKey("RS256"));
using server = spawn(binary, ["serve", "--listen", "127.0.0.1:0"], { env, stdio: ["ignore", "pipe", "ignore"] });
const serverUrl = (await once(createInterface(server.stdout), "line"))[0].replace("listening on ", "");
const runRemote = (commandArguments, options) => runCommand([...commandArguments, "--server", serverUrl], options);

function sendRequest(token, route, body) {
  const headers = { authorization: `Bearer ${token}` };
  return fetch(serverUrl + route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
}

using login = spawn(binary, ["login", "--server", serverUrl], { env, stdio: ["ignore", "pipe", "inherit"] });
let lastLine;
for await (const line of createInterface(login.stdout)) {
  if (line.trim().startsWith(issuerUrl)) await approveInBrowser(line.trim());
  lastLine = line;
}
assert.match(lastLine, new RegExp(`^Signed in as ${PERSON_ID}`));
console.log("ok: the device flow signs in a person who has no entry");

const agentToken = await runRemote(["token", "create", "assistant"]);
const input = section.match(/echo '(.*?)'/)[1];
const { requestId, status } = JSON.parse(await runRemote(["submit"], { token: agentToken, input }));
assert.equal(status, "pending");
assert.equal((await sendRequest(agentToken, `/reviews/${requestId}/open`, {})).status, 403);
await runRemote(["token", "list"]);
const { acknowledgmentId, digest, code } = await (await sendRequest(readIdToken(), `/reviews/${requestId}/open`, {})).json();
const answer = await sendRequest(readIdToken(), `/reviews/${requestId}/acknowledge`, { acknowledgmentId, digest, code });
assert.equal((await answer.json()).status, "granted");
console.log("ok: the guide leads to a first acknowledgment");

const machineResponse = await fetch(`${issuerUrl}/token`, {
  method: "POST",
  headers: { authorization: `Basic ${btoa(`machine:${MACHINE_SECRET}`)}` },
  body: new URLSearchParams({ grant_type: "client_credentials", resource: serverUrl }),
});
const refusal = await (await sendRequest((await machineResponse.json()).access_token, "/me")).json();
assert.match(refusal.detail, /not a person's ID token/);
console.log("ok: a client-credentials token with this audience and a person's claims is refused");

for (const alg of ["PS256", "EdDSA"]) {
  const oldToken = readIdToken();
  startProvider(generateKey(alg));
  await sleep(TOKEN_SECONDS * 1000);
  assert.equal((await sendRequest(oldToken, "/me")).status, 401);
  await Promise.all([1, 2, 3].map(() => runRemote(["token", "list"])));
  assert.equal(JSON.parse(Buffer.from(readIdToken().split(".")[0], "base64url")).alg, alg);
}
console.log("ok: an expired token is refused, and concurrent commands renew it across two key rotations");

await runRemote(["token", "list"]);
const stream = await sendRequest(readIdToken(), "/events");
assert.equal(stream.status, 200);
isAccountDisabled = true;
await Promise.race([stream.text(), sleep(10_000, undefined, { ref: false }).then(() => assert.fail("the stream stayed open"))]);
assert.match(await runRemote(["token", "list"], { expectedStatus: 2 }), /sign-in has ended/);
console.log("ok: a disabled person loses their stream and their session when the token ends");

await runRemote(["logout"]);
assert.ok(!MapAdapter.records.keys().some((id) => id.startsWith("RefreshToken:")));
console.log("ok: logout revokes the refresh token");
