// Drives an official TypeScript client, which reconnects as it does by default: node client.mjs 1|2 URL
// Each line of input is a request to make, and each line of output something that the client saw.
import { createInterface } from "node:readline";

const [major, url] = process.argv.slice(2);
const report = (event) => console.log(JSON.stringify(event));

const { Client, StreamableHTTPClientTransport } =
  major === "1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const client = new Client({ name: "interop", version: "1" });
// The built-in handler knows only the tokens that the client made up itself.
client.removeNotificationHandler("notifications/progress");
client.fallbackNotificationHandler = async ({ method, params }) => report({ kind: method, ...params });
client.onerror = (error) => report({ kind: "complaint", text: error.message });
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

const options = { timeout: 600_000, onresumptiontoken: (text) => report({ kind: "cursor", text }) };

async function perform({ progressToken, tool, args, uri }) {
  if (uri) {
    await client.subscribeResource({ uri });
    return "";
  }
  const params = { name: tool, arguments: args, _meta: { progressToken } };
  const result = await (major === "1" ? client.callTool(params, undefined, options) : client.callTool(params, options));
  return result.content[0].text;
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  const { progressToken } = request;
  perform(request).then(
    (text) => report({ kind: "result", progressToken, text }),
    (error) => report({ kind: "error", progressToken, text: error.message }),
  );
}
await client.close();
