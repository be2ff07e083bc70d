export const THINK_OPEN = '<think>';
export const THINK_CLOSE = '</think>';

/** Where the prompt leaves the model: inside its reasoning, free to open some, or past it. */
export type ThinkingState = 'open' | 'possible' | 'closed';
