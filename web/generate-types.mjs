// Writes the API's types from the server's own description of its routes.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";
import ts from "typescript";

const program = `
import json
from meterbook.server.api.app import ROUTES
from meterbook.server.api.openapi import openapi_document
print(json.dumps(openapi_document(ROUTES)))`;

const document = JSON.parse(execFileSync("../.venv/bin/python", ["-c", program]));
const bigint = () => ts.factory.createKeywordTypeNode(ts.SyntaxKind.BigIntKeyword);
const types = await openapiTS(document, {
  defaultNonNullable: false,
  transform: (schema, { path }) =>
    schema.type === "integer" && /_(micros|cents)(\/|$)/.test(path) ? bigint() : undefined,
});
mkdirSync("generated", { recursive: true });
writeFileSync("generated/api.d.ts", astToString(types));
