// What the Node scripts know of the scene that clients_test.go describes.
import { createRequire } from "node:module";

export const url = process.env.LEVEE_URL;

// The protocol to ask for; undefined leaves the client's default.
export const protocol = Number(process.env.RESP) || undefined;

export const shop = (id) => JSON.stringify({ id, name: `Shop no. ${id}.` });

export const version = (name) => createRequire(import.meta.url)(`${name}/package.json`).version;
