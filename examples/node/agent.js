// npm install, then: blackbox record -- node agent.js
import OpenAI from "openai";

const client = new OpenAI();
const model = process.env.MODEL ?? "gpt-5.4-mini";
const parameters = { type: "object", properties: { city: { type: "string" } } };
const tools = [{ type: "function", function: { name: "get_weather", parameters } }];
const messages = [{ role: "user", content: "Do I need an umbrella in Pune or in Goa?" }];

for (;;) {
  const stream = client.chat.completions.stream({ model, messages, tools });
  stream.on("content", (words) => process.stdout.write(words));
  const said = await stream.finalMessage();
  if (!said.tool_calls?.length) break;
  messages.push(said);
  for (const call of said.tool_calls) {
    const { city } = JSON.parse(call.function.arguments);
    messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify({ city, rain: false }) });
  }
}
console.log();
