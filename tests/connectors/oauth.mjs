// Runs a gateway against an HTTP API and an MCP server that accept only oidc-provider's expiring tokens.
// Usage: node oauth.mjs BINARY TOOLS, where TOOLS has the `node_modules` that `.ci/outside/oauth` installs.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const [binary, toolsDirectory] = process.argv.slice(2).map((argument) => path.resolve(argument));
const require = createRequire(path.join(toolsDirectory, "package.json"));
const { default: Provider } = require("oidc-provider");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const TOKEN_SECONDS = 6;
// It has characters that RFC 6749 requires a client to form-encode in Basic authentication.
const CLIENT_SECRET = `${randomUUID()}:+/% &`;
const CLIENT_METHODS = { api: "client_secret_basic", mcp: "client_secret_post" };

const issuedTokens = [];
const appliedWrites = [];
let refusedCount = 0;
let sessionCount = 0;
let revokesAtNextWrite = false;

async function listenOnLoopback(server) {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

const issuerServer = http.createServer();
const issuerUrl = await listenOnLoopback(issuerServer);
const provider = new Provider(issuerUrl, {
  clients: Object.entries(CLIENT_METHODS).map(([id, method]) => ({
    client_id: id,
    client_secret: CLIENT_SECRET,
    token_endpoint_auth_method: method,
    grant_types: ["client_credentials"],
    redirect_uris: [],
    response_types: [],
  })),
  scopes: ["notes:read", "notes:write"],
  features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
  ttl: { ClientCredentials: TOKEN_SECONDS },
});
provider.on("client_credentials.saved", (token) => issuedTokens.push(token.jti));
issuerServer.on("request", provider.callback());

const mcpServer = new McpServer({ name: "notes", version: "1" });
mcpServer.registerTool("add_note", {}, ({ requestInfo }) => {
  appliedWrites.push("mcp");
  return { content: [{ type: "text", text: requestInfo.headers.authorization }] };
});
let mcpTransport;

async function handleMcpRequest(request, response, message) {
  if (message?.method === "initialize") {
    sessionCount += 1;
    await mcpServer.close();
    mcpTransport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
    await mcpServer.connect(mcpTransport);
  }
  await mcpTransport.handleRequest(request, response, message);
}

async function handleApiRequest(request, response) {
  const [body, isMcp] = [await text(request), request.url === "/mcp"];
  const message = isMcp && body ? JSON.parse(body) : undefined;
  const { authorization = "" } = request.headers;
  let token = await provider.ClientCredentials.find(authorization.replace("Bearer ", ""));
  if (revokesAtNextWrite && (!isMcp || message?.method === "tools/call")) {
    await token.destroy();
    [token, revokesAtNextWrite] = [undefined, false];
  }
  if (token?.scope !== "notes:read notes:write" || token.isExpired) {
    refusedCount += 1;
    response.writeHead(401, { "www-authenticate": 'Bearer error="invalid_token"' }).end();
  } else if (isMcp) {
    await handleMcpRequest(request, response, message);
  } else {
    appliedWrites.push(new URLSearchParams(body).get("metadata[author]"));
    response.writeHead(201).end(JSON.stringify({ authorization, secret: CLIENT_SECRET }));
  }
}
const apiUrl = await listenOnLoopback(http.createServer(handleApiRequest));

using directory = fs.mkdtempDisposableSync(path.join(os.tmpdir(), "countersign-oauth-"));
const workspace = path.join(directory.path, "workspace");
const env = { ...process.env, COUNTERSIGN_DIR: workspace, CLIENT_SECRET };

async function runCommand(...words) {
  return (await promisify(execFile)(binary, words, { env })).stdout.trim();
}

function writeFile(name, content) {
  fs.mkdirSync(path.dirname(path.join(workspace, name)), { recursive: true });
  fs.writeFileSync(path.join(workspace, name), content);
}

function formatOAuthTable(clientId) {
  return `[oauth]
token_url = "${issuerUrl}/token"
client_id = "${clientId}"
client_secret = { env = "CLIENT_SECRET" }
scopes = ["notes:read", "notes:write"]
`;
}

await runCommand("init");
writeFile("connectors/api.toml", `kind = "http"\nurl = "${apiUrl}"\n${formatOAuthTable("api")}`);
writeFile(
  "connectors/notes.toml",
  `kind = "mcp"\nurl = "${apiUrl}/mcp"\n${formatOAuthTable("mcp")}client_authentication = "post"`,
);
writeFile(
  "operations/post_note.toml",
  `tool = "post_note"
description = "Adds a note."
connector = "api"
http.call = { method = "POST", path = "/notes", form.metadata.author = "{$person}" }`,
);
await runCommand("operations", "import", "--mcp", "--name", "notes");
for (const tool of ["post_note", "add_note"]) {
  writeFile(`policy/${tool}.cedar`, "permit (principal, action, resource);");
}
const callerToken = await runCommand("token", "create", "analyst-17");

const logFile = fs.openSync(path.join(directory.path, "serve.log"), "w");
const gateway = spawn(binary, ["serve", "--listen", "127.0.0.1:0"], { env, stdio: ["ignore", "pipe", logFile] });
try {
  const [firstLine] = await once(createInterface(gateway.stdout), "line");
  const gatewayUrl = firstLine.split(" ").at(-1);

  const executeTool = async (tool) => {
    const headers = { authorization: `Bearer ${callerToken}`, "content-type": "application/json" };
    const request = http.request(`${gatewayUrl}/proposals`, { method: "POST", headers, agent: false });
    const [response] = await once(request.end(JSON.stringify({ action: tool })), "response");
    const result = await json(response);
    assert.equal(result.status, "executed", JSON.stringify(result));
    assert.match(JSON.stringify(result.effect.output), /Bearer \[redacted\]/);
  };

  for (const [tool, expectedWrite] of [["post_note", "analyst-17"], ["add_note", "mcp"]]) {
    [appliedWrites.length, refusedCount, sessionCount] = [0, 0, 0];
    const initialTokenCount = issuedTokens.length;
    const callCount = 8;
    for (let index = 0; index < callCount; index += 1) {
      await executeTool(tool);
      await sleep(1000);
    }
    const tokenCount = issuedTokens.length - initialTokenCount;
    assert.ok(tokenCount >= 2 && tokenCount < callCount, `${tokenCount} tokens for ${callCount} calls`);
    assert.equal(refusedCount, 0, "a token was used after it expired");

    revokesAtNextWrite = true;
    await executeTool(tool);
    assert.equal(refusedCount, 1);
    assert.deepEqual(appliedWrites, Array(callCount + 1).fill(expectedWrite));
    assert.equal(sessionCount, tool === "add_note" ? 1 : 0);
    console.log(`ok ${tool}: ${tokenCount} tokens for ${callCount} calls, and one revocation`);
  }
} finally {
  if (gateway.kill()) await once(gateway, "exit");
}

for (const entry of fs.readdirSync(directory.path, { recursive: true, withFileTypes: true })) {
  const content = entry.isFile() ? fs.readFileSync(path.join(entry.parentPath, entry.name), "latin1") : "";
  const isLeaked = [CLIENT_SECRET, ...issuedTokens].some((secret) => content.includes(secret));
  assert.ok(!isLeaked, `${entry.name} contains a credential`);
}
console.log("ok no file contains a token or the client secret");
