// Takes tasks to each of their ends with the official TypeScript client, and prints what it saw: node task_client.mjs URL
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

const tasks = new TasksClientExtension();
const client = new Client(
  { name: "interop", version: "1" },
  { versionNegotiation: { mode: "auto" }, capabilities: { elicitation: {} }, extensions: [tasks] },
);
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));

async function follow(name, args, onUpdate) {
  const { task, result } = await tasks.callTool({ name, arguments: args });
  const end = task ? await tasks.waitFor(task.taskId, { pollIntervalMs: 20, onUpdate }) : { status: "no task", result };
  console.log(`${name}: ${end.status}: ${end.result?.content[0].text ?? end.error?.code ?? "-"}`);
}

await follow("greet", { name: "Ann" });
await follow("slow_compute", { seconds: 0.3, label: "it" });
await follow("slow_compute", { seconds: 600 }, ({ taskId }) => tasks.cancel(taskId));
await follow("protocol_error_job", {});
await follow("multi_input", {}, async ({ taskId, inputRequests = {} }) => {
  const [key] = Object.keys(inputRequests);
  if (key) await tasks.update(taskId, { [key]: { action: "accept", content: { key } } });
});
await tasks.get("streamd-" + "A".repeat(26)).catch((error) => console.log(`unknown: ${error.code}`));
await client.close();
