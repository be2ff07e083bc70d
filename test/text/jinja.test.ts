// The right values are those of jinja2 3.1 under transformers. `npm run test:clients` compares many more.
import { expect, test } from 'vitest';
import { parseJson } from '../../src/text/json/parse.js';
import type { JsonObject } from '../../src/text/json/spelling.js';
import { strftime } from '../../src/text/template/builtins/strftime.js';
import { compileTemplate } from '../../src/text/template/interpreter.js';

const VARIABLES = parseJson(
  '{"one": 1.0, "big": 12345678901234567890, "d": {"b": 1.0, "2": [null, true]}, "calls": [{"id": "a"}, {"id": "A"}, {"id": "a"}]}',
) as JsonObject;

const render = (source: string): string => compileTemplate(source)(VARIABLES);

test.each([
  // Strings
  [
    "[{{ '\\n  a  \\n'.strip('\\n') }}][{{ '-- a --'.lstrip('-') }}][{{ '\\n a \\n'.rstrip('\\n') }}][{{ 'xax' | trim('x') }}]",
    '[  a  ][ a --][\n a ][a]',
  ],
  ["{{ '\\x1f a\\ufeff'.strip() | length }} {{ 'a👋b'[1] }} {{ 'a👋b'.find('b') }} {{ 'a👋b'[::-1] }}", '2 👋 2 b👋a'],
  [
    "{{ ' a  b c '.split(none, 1) }} {{ 'a,b,c'.rsplit(',', 1) }} {{ 'a=b=c'.partition('=') }}",
    "['a', 'b c '] ['a,b', 'c'] ('a', '=', 'b=c')",
  ],
  [
    "{{ 'aaa'.replace('a', '$&', 2) }} {{ 'ab'.startswith(('x', 'a')) }} {{ 'a\\n\\nb' | indent(2) }}",
    '$&$&a True a\n\n  b',
  ],
  [
    "{{ \"o'neil mc-coy\".title() }} {{ \"o'neil mc-coy\" | title }} {{ 'ab'.center(5, '*') }}",
    "O'Neil Mc-Coy O'neil Mc-Coy **ab*",
  ],
  ["{{ '<' + ('<' | safe) }} {{ '<' ~ ('<' | safe) }}", '&lt;< <<'],
  // Printing
  ['{{ none }} {{ none | string }} {{ true }} {{ (1 > 2) | string }} [{{ missing }}]', 'None None True False []'],
  [
    '{{ one }} {{ one | string }} {{ 4 / 2 }} {{ 1e16 }} {{ 0.00001 }} {{ big + 1 }}',
    '1.0 1.0 2.0 1e+16 1e-05 12345678901234567891',
  ],
  [
    "{{ d }} {{ (1,) }} {{ [\"it's\", 'a\\n'] }} {{ d.keys() }}",
    "{'b': 1.0, '2': [None, True]} (1,) [\"it's\", 'a\\n'] dict_keys(['b', '2'])",
  ],
  [
    "{{ [1, none, one] | join(',') }} {{ 'a' ~ none ~ true }} {{ {1: (2,), none: one} | tojson }}",
    '1,None,1.0 aNoneTrue {"1": [2], "null": 1.0}',
  ],
  // Equality and order
  ["{{ '1' == 1 }} {{ 0 == '' }} {{ none == missing }} {{ 1 == one }} {{ true == 1 }}", 'False False False True True'],
  ["{{ [1] == [1] }} {{ [1] == (1,) }} {{ {'a': [1]} == {'a': [one]} }} {{ [1] in [[1]] }}", 'True False True True'],
  [
    "{{ 3 > 2 > 1 }} {{ [1, 2] < [1, 3] }} {{ 'B' < 'a' }} {{ ['b', 'A', 'a'] | sort }}",
    "True True True ['A', 'a', 'b']",
  ],
  // Arithmetic and formats
  [
    "{{ 'ab' * 2 }} {{ 2 * [0] }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 2.5 | round }} {{ 'x' + 1 ~ 'y' }}",
    'abab [0, 0] -4 2 2.0 x1y',
  ],
  [
    "{{ '%s=%05.1f %r %#x %.0f%%' % (none, 2.25, 'a', 255, 0.5) }} {{ '%(b)s' % d }} {{ '%d' | format(one) }}",
    "None=002.2 'a' 0xff 0% 1.0 1",
  ],
  ["{{ '{} {k!r} {:>8,.1f}'.format(none, 1234.56, k='a') }}", "None 'a'  1,234.6"],
  // Filters and tests
  ["{{ ['b', 'a', 'b', 'A'] | unique | join(',') }}", 'b,a'],
  ["{{ calls | map(attribute='id') | unique(case_sensitive=true) | list }}", "['a', 'A']"],
  ["[{{ [] | first }}] {{ [] | max is undefined }} {{ 'x' | int }} {{ '' | default('d', true) }}", '[] True 0 d'],
  ['{{ 6 is divisibleby 3 }} {{ 1 is in [1] }} {{ 0 is sameas false }} {{ true is number }}', 'True True False True'],
  ["{{ 'any' if [] | select else 'none' }} {{ calls | rejectattr('id', '==', 'a') | list }}", "any [{'id': 'A'}]"],
  // Statements
  ['{% set x = 0 %}{% for i in [1, 2] %}{{ x }}{% set x = i %}{% endfor %}{{ x }}', '000'],
  ["{% set ns = namespace(n=0) %}{% for c in 'abc' if ns.n < 2 %}{% set ns.n = ns.n + 1 %}{{ c }}{% endfor %}", 'ab'],
  [
    '{% macro m(a, b=a) %}{{ b }}{{ caller(varargs) }}{% endmacro %}{% call(v) m(1, none, 3) %}{{ v }}{% endcall %}',
    'None(3,)',
  ],
  [
    "  {% if true %}\n a-}\n  {%+ endif +%}\n{% raw %}{{ b }}{% endraw %}{{ '%}\n  {%' }}\n",
    ' a-}\n  \n{{ b }}%}\n  {%',
  ],
])('%s', (source, expected) => expect(render(source)).toBe(expected));

test.each([
  ["{{ 'a' + 1 }}", '+ does not take these: str and int'],
  ["{{ 1 < 'a' }}", 'these have no order: int and str'],
  ['{{ missing.x }}', 'missing is undefined'],
  ["{{ 'a' + d.c }}", "the dict has no 'c'"],
  ['{{ 1 | urlize }}', 'the filter urlize is not supported'],
  ['a\n{% if true %}\n{{ 1 + }}', 'expected a value, but found "}}" on line 3'],
  ['{% for x in d %}', 'expected else or endfor, but found the end'],
  ["{{ 'a' * 10 ** 10 }}", 'limit of 16777216 repeated characters'],
  ['{{ [1] * 10 ** 10 }}', 'limit of 16777216 repeated items'],
  ["{{ '%9999999999d' % 1 }}", 'limit of 16777216 repeated characters'],
  ['{{ 10 ** 10000000000 }}', 'limit of 4300 digits'],
])('%s fails, and says why', (source, message) => expect(() => render(source)).toThrow(message));

test('dates are written as in Python', () => {
  const format = '%d %b %Y, %B %-d, %A %F %I:%M %p %j %%';
  expect(strftime(format, new Date(2026, 2, 5, 14, 7))).toBe(
    '05 Mar 2026, March 5, Thursday 2026-03-05 02:07 PM 064 %',
  );
});
