import { expect, test } from 'vitest';
import { RequestTable } from '../../src/engine/requests/request-table.js';
import { requestFor } from '../support/engine/requests.js';

test('a request has arrived before the scheduler can see it, so its time in the queue is never negative', () => {
  let sentAt = 0;
  const table = new RequestTable({ ranks: 1, maxNumSeqs: 1, maxNumQueuedSeqs: 1 }, () => {
    sentAt = process.uptime();
  });
  expect(table.add([requestFor([1])]).stats.arrivedAt).toBeLessThanOrEqual(sentAt);
  expect(sentAt).toBeGreaterThan(0);
});
