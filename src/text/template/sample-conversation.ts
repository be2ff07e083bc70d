import type { ToolDefinition } from '../parsers/types.js';
import type { Conversation, Message } from './conversation.js';

const WEATHER: ToolDefinition = {
  name: 'get_weather',
  description: 'The weather in a city',
  parameters: {
    type: 'object',
    properties: {
      city: { type: 'string', description: 'Its name' },
      days: { type: 'array', description: 'Days from today', items: { type: 'integer' } },
    },
    required: ['city'],
  },
};

/** Some templates insist on ids of nine letters and digits. */
const calls = ['Rome', 'Oslo'].map((city) => ({
  id: `call0${city}`,
  name: WEATHER.name,
  arguments: JSON.stringify({ city, days: [0, 1] }),
}));

const MESSAGES: readonly Message[] = [
  { role: 'system', content: ['Be brief.'] },
  { role: 'user', content: ['What is the weather in Rome and Oslo?'] },
  { role: 'assistant', content: [], reasoning: 'I need both.', calls },
  ...calls.map(({ id }): Message => ({ role: 'tool', content: ['Sunny'], callId: id })),
  { role: 'assistant', content: ['It is sunny in both.'] },
  { role: 'user', content: ['Thank you.'] },
];

/** What an agent sends at each turn of a short conversation with parallel tool calls. */
export const SAMPLE_TURNS: readonly Conversation[] = [2, 5, 7].map((count) => ({
  messages: MESSAGES.slice(0, count),
  tools: [WEATHER],
  ending: 'reply',
  variables: {},
}));
