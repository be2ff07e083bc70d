import type { Check } from '../../text/grammar/check/fault.js';
import { TaskPool } from '../../text/task-pool.js';
import { badRequest, quoted } from '../errors.js';
import type { ReplySchemas, Update } from './job.js';

const CHECK_SECONDS = 5;

export type Checker = TaskPool<Check, string | undefined>;

export function newChecker(): Checker {
  return new TaskPool('dist/text/grammar/check/thread.js', CHECK_SECONDS, (limit) =>
    badRequest(
      `checking the reply against its schema passes the limit of ${limit}: a pattern or uniqueItems is too slow`,
    ),
  );
}

/** Validates one choice against its schemas. A client may run a call as soon as it ends, so each is checked then. */
export class ReplyCheck {
  private call: { readonly name: string; json: string } | undefined;
  private hasCalled = false;

  constructor(
    private readonly schemas: ReplySchemas,
    private readonly checker: Checker,
    private readonly signal: AbortSignal,
  ) {}

  /** Rejects with a 400 if the update must not be sent. `answer` is the text after the reasoning. */
  async review({ parts, ending }: Update, answer: string): Promise<void> {
    for (const part of parts) {
      // A call that was left open ends where the next begins.
      if (part.type === 'call' || part.type === 'callEnd') await this.endCall('');
      if (part.type === 'call') this.beginCall(part.name);
      if (part.type === 'arguments' && this.call) this.call.json += part.text;
    }
    if (ending?.reason !== 'stop') return;
    const cause = ending.isCut ? ', which a stop string or token ended,' : '';
    await this.endCall(cause);
    const { answer: grammar, needsCall } = this.schemas;
    if (needsCall && !this.hasCalled) throw badRequest(`the reply${cause} lacks the call that tool_choice requires`);
    // Under a schema, calls take the answer's place.
    if (grammar && !(this.hasCalled && grammar.kind === 'schema')) {
      await this.require({ grammar, text: answer, isCut: ending.isCut }, `the reply${cause}`);
    }
  }

  private beginCall(name: string): void {
    if (this.schemas.allowedTools?.has(name) === false) {
      throw badRequest(`the reply calls ${quoted(name)}, which tool_choice does not allow`);
    }
    this.call = { name, json: '' };
  }

  private async endCall(cause: string): Promise<void> {
    const { call } = this;
    if (!call) return;
    this.call = undefined;
    this.hasCalled = true;
    const grammar = this.schemas.tools?.get(call.name);
    if (grammar)
      await this.require({ grammar, text: call.json, isCut: false }, `the call of ${quoted(call.name)}${cause}`);
  }

  private async require(check: Check, subject: string): Promise<void> {
    const fault = await this.checker.run(check, this.signal);
    if (fault !== undefined) throw badRequest(`${subject} is not valid against its schema: ${fault}`);
  }
}
