// The OpenAPI document is public, so examples from the data are added here, with the token.
import { fetchJson, getToken } from "./client.js";

async function addExamples(spec) {
  const { datasets } = await fetchJson("health");
  const requestedName = new URLSearchParams(location.hash.slice(1)).get("dataset");
  const { dataset, scale } = datasets.find((model) => model.dataset === requestedName) ?? datasets[0];
  const { user, item_id: itemIds, title: titles } = (await fetchJson("console/overview", { dataset })).examples;
  const values = { dataset, user, item: itemIds[0], search: titles[0] };
  for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
    for (const parameter of operation.parameters ?? []) parameter.example = values[parameter.name];
  }
  const event = { event_id: "example-1", user_id: "example-user", item_id: itemIds[0], rating: scale?.[1] };
  const bodies = { "/recommend": { dataset, history: itemIds, n: 5 }, "/events": { dataset, events: [event] } };
  for (const [path, body] of Object.entries(bodies)) {
    spec.paths[path].post.requestBody.content["application/json"].example = body;
  }
}

const spec = await fetchJson("openapi.json");
spec.servers = [{ url: new URL(".", location).href.replace(/\/$/, "") }];
spec.info.description = await addExamples(spec).then(
  () => "These requests are real: a server that runs with `--record` records them.",
  () => "For examples from your data, first open the console and enter the server's token there.",
);
spec.externalDocs = { description: "Open the console", url: new URL(".", location).href };
const ui = SwaggerUIBundle({
  spec,
  dom_id: "#api",
  tryItOutEnabled: true,
  validatorUrl: null,
  defaultModelsExpandDepth: 0,
  onComplete: () => getToken() && ui.preauthorizeApiKey("token", getToken()),
});
