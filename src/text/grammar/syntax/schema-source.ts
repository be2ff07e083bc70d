import { readSchema } from '../../json/dialects.js';
import { writeJson } from '../../json/write.js';
import { refusal, type SchemaSource } from '../grammar.js';

/** Refuses a schema that has a keyword which can be neither enforced nor checked. */
export function schemaSource(schema: unknown): SchemaSource {
  const { problem } = readSchema(schema);
  if (problem !== undefined) throw refusal(problem);
  return { kind: 'schema', source: writeJson(schema) };
}
