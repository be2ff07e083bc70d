// The server's spans, as a collector on loopback decodes them.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createHttp2Server } from 'node:http2';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import protobuf from 'protobufjs';
import { expect, onTestFinished, test } from 'vitest';
import { type Json, send } from '../api/harness.js';
import { runCli, startServer } from '../support/server.js';

/** The fields of OTLP's trace export that the test reads. */
const EXPORT = protobuf
  .parse(`syntax = "proto3";
    message Export { repeated ResourceSpans resources = 1; }
    message ResourceSpans { repeated ScopeSpans scopes = 2; }
    message ScopeSpans { repeated Span spans = 2; }
    message Span { bytes trace = 1; bytes parent = 4; string name = 5; int32 kind = 6; repeated Pair attributes = 9; }
    message Pair { string key = 1; Value value = 2; }
    message Value { string text = 1; int64 integer = 3; double real = 4; }`)
  .root.lookupType('Export');

function spansIn(bytes: Buffer): Json[] {
  const { resources } = EXPORT.toObject(EXPORT.decode(bytes), { longs: Number });
  return resources
    .flatMap(({ scopes }) => scopes.flatMap(({ spans }) => spans))
    .map(({ trace, parent, attributes, ...span }) => ({
      ...span,
      trace: trace.toString('hex'),
      parent: parent?.toString('hex'),
      ...Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]])),
    }));
}

/** A gRPC message has a flag and a length before it. */
const GRPC_PREFIX = 5;

async function collector(protocol: string, exports: Buffer[]): Promise<string> {
  const server =
    protocol === 'grpc'
      ? createHttp2Server(async (request, response) => {
          exports.push((await buffer(request)).subarray(GRPC_PREFIX));
          response.setHeader('content-type', 'application/grpc');
          response.addTrailers({ 'grpc-status': '0' });
          response.end(Buffer.alloc(GRPC_PREFIX));
        })
      : createServer(async (request, response) => {
          exports.push(await buffer(request));
          response.end();
        });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return protocol === 'grpc' ? `grpc://${address}` : `http://${address}/v1/traces`;
}

test.each(['grpc', 'http/protobuf'])(
  "%s: each request has a span, which continues the caller's trace",
  async (protocol) => {
    const exports: Buffer[] = [];
    const server = await startServer(
      ['--device', 'cpu', '--otlp-traces-endpoint', await collector(protocol, exports)],
      {
        OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: protocol,
      },
    );
    const [trace, parent] = ['0af7651916cd43dd8448eb211c80319c', 'b7ad6b7169203331'];
    const body = { prompt: 'The capital of France is', max_tokens: 2, temperature: 0 };
    const ask = (fields: object, headers = {}) => send(`${server.url}/v1/completions`, { ...body, ...fields }, headers);
    const { usage } = (await ask({}, { traceparent: `00-${trace}-${parent}-01`, 'x-request-id': 'first' })).json;
    await ask({}, { traceparent: `00-${trace}-${parent}-00` });
    await ask({ temperature: 9 });
    await send(`${server.url}/health`);
    const { code, stdout } = await server.stop();

    expect([code, stdout.includes('spans could not')]).toEqual([0, false]);
    const spans = exports.flatMap(spansIn);
    expect(spans).toMatchObject([
      {
        name: 'llm_request',
        trace,
        parent,
        'gen_ai.request.id': 'first',
        'gen_ai.usage.prompt_tokens': usage.prompt_tokens,
        'gen_ai.usage.completion_tokens': 2,
      },
      { name: 'POST /v1/completions', parent: undefined, 'http.response.status_code': 400 },
    ]);
    const latency = (name: string): number => spans[0][`gen_ai.latency.${name}`];
    const times = [0, ...['time_in_queue', 'time_to_first_token', 'e2e'].map(latency)];
    expect(times).toEqual([...new Set(times)].sort((a, b) => a - b));
    expect(Buffer.concat(exports).toString()).not.toMatch(/France|Paris/);
  },
);

test('a protocol that is not served stops the start', async () => {
  const flags = ['serve', '--port', '0', '--otlp-traces-endpoint', 'http://127.0.0.1:1'];
  const { code, stderr } = await runCli(flags, { OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'http/json' });
  expect([code, stderr]).toEqual([1, expect.stringContaining('must be grpc or http/protobuf')]);
});
