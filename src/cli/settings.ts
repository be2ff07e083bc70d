// From flags to the settings of each layer.
import { createSecureContext } from 'node:tls';
import { HTTP_FLAGS, REQUEST_FLAGS } from '../api/flags.js';
import type { HttpSettings, ServingSettings } from '../api/settings.js';
import { type EngineConfig, engineConfig } from '../engine/config/config.js';
import { messageOf, UserError } from '../errors.js';
import { resolve } from '../flags/flag.js';
import type { Metadata } from '../gguf/metadata.js';
import { COMPILE_SECONDS } from '../text/grammar/grammar.js';
import { writeJson } from '../text/json/write.js';
import type { ConstraintSettings } from '../text/matching/constraints.js';
import type { VocabularyData } from '../text/vocabulary.js';
import { readTextFile, readUserFile } from './files.js';
import type { ServeArgs } from './flags/serve-flags.js';
import { DEMO_PATH } from './model-path.js';
import { samplingDefaults } from './sampling-defaults.js';

const DEMO_NAME = 'demo';

export function engineSettings(flags: ServeArgs, modelPath: string, vocabulary?: VocabularyData): EngineConfig {
  const settings: ConstraintSettings | undefined = vocabulary && {
    vocabulary: { ...vocabulary, merges: [] },
    compileSeconds: COMPILE_SECONDS,
  };
  const constraints = settings && { url: new URL('../text/matching/constraints.js', import.meta.url).href, settings };
  return engineConfig({ ...flags, modelPath, cpuMayStandIn: modelPath === DEMO_PATH, constraints });
}

function chatTemplateOf({ chatTemplate: given }: ServeArgs, metadata: Metadata): string | undefined {
  if (given === undefined) return metadata.string('tokenizer.chat_template', '') || undefined;
  // Jinja drops one newline at the end of a template, and editors add one.
  return /\{[{%]/.test(given) ? given : readTextFile(given, 'the chat template').replace(/\n$/, '');
}

export function servingSettings(flags: ServeArgs, modelPath: string, metadata: Metadata): ServingSettings {
  const [name = flags.model ?? DEMO_NAME, ...otherNames] = flags.servedModelName ?? [];
  const reasoning = flags.reasoningParser;
  return {
    ...resolve(REQUEST_FLAGS, flags),
    modelNames: [name, ...otherNames],
    modelPath,
    chatTemplate: chatTemplateOf(flags, metadata),
    templateOptions: {
      toolFormat: flags.toolCallParser,
      thinks: reasoning === undefined ? undefined : reasoning !== 'none',
      contentAsParts: flags.chatTemplateContentFormat === 'openai',
    },
    templateVariables: writeJson(flags.defaultChatTemplateKwargs ?? {}),
    sampling: samplingDefaults(flags, metadata),
  };
}

function tlsOf({ sslKeyfile, sslCertfile, sslCaCerts }: ServeArgs): HttpSettings['tls'] {
  if (!sslKeyfile && !sslCertfile && !sslCaCerts) return undefined;
  if (!sslCertfile) throw new UserError('TLS needs --ssl-certfile');
  const tls = {
    cert: readUserFile(sslCertfile, 'the TLS certificate'),
    // One file may hold both.
    key: readUserFile(sslKeyfile ?? sslCertfile, 'the TLS key'),
    ca: sslCaCerts ? readUserFile(sslCaCerts, 'the TLS chain') : undefined,
  };
  try {
    createSecureContext(tls);
  } catch (error) {
    throw new UserError(`--ssl-keyfile and --ssl-certfile are not a key and its certificate: ${messageOf(error)}`);
  }
  return tls;
}

export function httpSettings(flags: ServeArgs, environment: NodeJS.ProcessEnv): HttpSettings {
  const key = (environment.OCTAVO_API_KEY || environment.VLLM_API_KEY)?.trim();
  return {
    ...resolve(HTTP_FLAGS, flags),
    apiKey: flags.apiKey ?? (key ? [key] : undefined),
    tls: tlsOf(flags),
    rootPath: flags.rootPath?.replace(/^\/*/, '/').replace(/\/+$/, ''),
  };
}
