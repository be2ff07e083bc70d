// The flags of `octavo serve`: those of the engine and the API, and the command's own.
import { HTTP_FLAGS, REQUEST_FLAGS, SAMPLING_FLAGS, TEMPLATE_FLAGS } from '../../api/flags.js';
import {
  CACHE_FLAGS,
  EXECUTOR_FLAGS,
  MODEL_FLAGS,
  PARALLEL_FLAGS,
  SCHEDULER_FLAGS,
} from '../../engine/config/config.js';
import { type Args, flag, off, optional } from '../../flags/flag.js';
import { choice, list, text } from '../../flags/kinds.js';

export const SOURCE_FLAGS = {
  model: optional(text('PATH'), 'the demo', 'In place of `MODEL`'),
  revision: optional(text('REV'), '`main`', "A hub model's branch, tag or commit"),
  downloadDir: optional(text('FOLDER'), 'the Hugging Face cache', 'Where hub models are kept'),
  config: optional(text('FILE'), 'none', 'A YAML or JSON file whose keys are flags. The command line beats it'),
};

export const LOG_FLAGS = {
  logLevel: flag(
    choice(['debug', 'info', 'warn', 'error'], { trace: 'debug', warning: 'warn', critical: 'error' }),
    'info',
    'The least severe lines to log. `debug` adds the requests for health and metrics',
    'uvicorn-log-level',
  ),
  logFormat: flag(choice(['auto', 'pretty', 'json']), 'auto', '`auto` is `pretty` on a terminal and `json` elsewhere'),
  disableLogStats: off('Log no line of throughput, queue and cache every 10 s'),
  otlpTracesEndpoint: optional(text('URL'), 'none', 'The OpenTelemetry collector that gets a span for each request'),
};

export const SERVE_GROUPS = {
  Model: {
    ...SOURCE_FLAGS,
    servedModelName: optional(
      list('NAME'),
      '`MODEL` as typed',
      'Names for requests. Replies and metrics use the first',
    ),
    ...MODEL_FLAGS,
  },
  Devices: PARALLEL_FLAGS,
  Cache: CACHE_FLAGS,
  Scheduling: SCHEDULER_FLAGS,
  Workers: EXECUTOR_FLAGS,
  Requests: { ...SAMPLING_FLAGS, ...TEMPLATE_FLAGS, ...REQUEST_FLAGS },
  HTTP: HTTP_FLAGS,
  Logs: LOG_FLAGS,
};

const { Model, Devices, Cache, Scheduling, Workers, Requests, HTTP, Logs } = SERVE_GROUPS;
export const SERVE_FLAGS = { ...Model, ...Devices, ...Cache, ...Scheduling, ...Workers, ...Requests, ...HTTP, ...Logs };

export type ServeArgs = Args<typeof SERVE_FLAGS>;

export const REPORT_FLAGS = { json: off('Print the report as JSON') };
