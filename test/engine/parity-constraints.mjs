// Constraints under which a token's parity follows from the token before it. One may be slow over its second token.
import { setTimeout as sleep } from 'node:timers/promises';

const maskAfter = (token) => (token % 3 === 0 ? 0x55555555 : 0xaaaaaaaa);

export default () =>
  async ({ slowMs, looksAhead }) => {
    let [last, count, ahead] = [0, 0, []];
    return {
      fillMask: (mask, drafts = 0) => Boolean(mask.fill(maskAfter(drafts > 0 ? ahead[drafts - 1] : last))),
      accept(token) {
        last = token;
        if (++count === 2 && slowMs) return sleep(slowMs);
      },
      lookAhead(drafts) {
        if (!looksAhead) return undefined;
        ahead = drafts;
        const forbidden = drafts.findIndex((token, at) => !((maskAfter(drafts[at - 1] ?? last) >> (token & 31)) & 1));
        return sleep(0, forbidden < 0 ? drafts.length : forbidden);
      },
      dispose: () => {},
    };
  };
