// Prints a user's items, one a line: node read-list.mjs server|cluster URL USER
import { createClient, createCluster } from "redis";

async function fromServer(client, user) {
  return firstList(await client.mGet([`bpr:user:${user}`, "bpr:trending"]));
}

// The two keys are in different slots, so one MGET would be refused.
async function fromCluster(client, user) {
  return firstList(await Promise.all([client.get(`bpr:user:${user}`), client.get("bpr:trending")]));
}

function firstList(values) {
  const value = values.find((each) => each !== null);
  return value ? JSON.parse(value).items : [];
}

const [mode, url, user] = process.argv.slice(2);
const [client, read] =
  mode === "cluster" ? [createCluster({ rootNodes: [{ url }] }), fromCluster] : [createClient({ url }), fromServer];
await client.connect();
for (const item of await read(client, user)) console.log(item);
await client.close();
