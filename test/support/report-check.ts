import { messageOf } from '../../src/errors.js';

/** For a script: prints a check's figures, or its failure, which then sets the exit code. */
export async function reportCheck(name: string, check: () => Promise<string>): Promise<void> {
  try {
    console.log(`ok   ${name}: ${await check()}`);
  } catch (error) {
    console.log(`FAIL ${name}: ${messageOf(error)}`);
    process.exitCode = 1;
  }
}
