import { setImmediate as nextTurn } from 'node:timers/promises';

let turns: Promise<void> = Promise.resolve();

/** One large body or reply advances in each turn of the event loop, so a turn stays short however many there are. */
export function takeTurn(): Promise<void> {
  turns = turns.then(() => nextTurn());
  return turns;
}
