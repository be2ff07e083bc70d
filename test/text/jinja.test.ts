// The right values are those of jinja2 3.1 under transformers. `npm run test:clients` compares many more.
import { expect, onTestFinished, test, vi } from 'vitest';
import { parseJson } from '../../src/text/json/parse.js';
import type { JsonObject } from '../../src/text/json/spelling.js';
import { compileTemplate } from '../../src/text/template/interpreter.js';
import { strftime } from '../../src/text/template/python/format.js';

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
    "{{ \"o'neil mc-coy\".title() }} {{ \"o'neil mc-coy\" | title }} {{ 'ab'.rjust(4, '*') }}",
    "O'Neil Mc-Coy O'neil Mc-Coy **ab",
  ],
  ["{{ '<' + ('<' | safe) }} {{ '<' ~ ('<' | safe) }}", '&lt;< <<'],
  // Printing
  ['{{ none }} {{ none | string }} {{ true }} {{ (1 > 2) | string }} [{{ missing }}]', 'None None True False []'],
  [
    '{{ one }} {{ one | string }} {{ 4 / 2 }} {{ 1e16 }} {{ 0.00001 }} {{ big }}',
    '1.0 1.0 2.0 1e+16 1e-05 12345678901234567890',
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
  ["{{ {'a': none} == {'b': 1} }} {{ [[0], [1, 2], [1, 'a']] | min }}", 'False [0]'],
  // Arithmetic and formats
  [
    "{{ 'ab' * 2 }} {{ 2 * [0] }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 2.5 | round }} {{ 'x' + 1 ~ 'y' }}",
    'abab [0, 0] -4 2 2.0 x1y',
  ],
  [
    "{{ '%s=%05.1f %r %x %.0f%%' % (none, 2.25, 'a', 255, 0.5) }} {{ '%(b)s' % d }} {{ '%d' | format(one) }}",
    "None=002.2 'a' ff 0% 1.0 1",
  ],
  ["{{ '{} {k!r} {:>8,.1f}'.format(none, 1234.56, k='a') }}", "None 'a'  1,234.6"],
  ['{{ 1e16 // 3 }} {{ -7.5 // 2 }} {{ 7 % -3 }}', '3333333333333333.0 -4.0 -2'],
  // Filters and tests
  ["{{ ['b', 'a', 'b', 'A'] | unique | join(',') }}", 'b,a'],
  ["{{ calls | map(attribute='id') | unique(case_sensitive=true) | list }}", "['a', 'A']"],
  ["[{{ [] | first }}] {{ [] | max is undefined }} {{ 'x' | int }} {{ '' | default('d', true) }}", '[] True 0 d'],
  ['{{ 6 is divisibleby 3 }} {{ 1 is in [1] }} {{ 0 is sameas false }} {{ true is number }}', 'True True False True'],
  ["{{ 'any' if [] | select else 'none' }} {{ calls | rejectattr('id', '==', 'a') | list }}", "any [{'id': 'A'}]"],
  ["{{ {'items': 1}.items is callable }} {{ {'items': 1}['items'] }} {{ 'ab'.length is defined }}", 'True 1 False'],
  ["{{ [1, 2, 3][2:-1:-1] }} {{ (1, 2)[none:1] }} {{ 'a👋' | length }} {{ () }} {{ '\\d' }}", '[] (1,) 2 () \\d'],
  // Syntax that the library lacks
  ["{{ 'x' is equalto 'x' }} {{ 2 is not in d.keys() }} {{ 1 is odd | string | upper }}", 'True True TRUE'],
  ['{{ 1 < 2 < 2 }} {{ (1 < 2) < 2 }} {{ 1 not in [2] == [2] }} {{ (1 + 2) ~ 3 * 2 }}', 'False True True 36'],
  ['{% for x in ([1] if false) %}a{% else %}b{% endfor %}{{ [1e3, 1.5e-7] }}', 'b[1000.0, 1.5e-07]'],
  ["a\n  {% generation %}\n{{ '{% generation %}' }}{% endgeneration %}\nb", 'a\n{% generation %}b'],
  ["{{ +true }} {{+ true }} {{ '{{+' }} {{ '-0' | float }}", '1 True {{+ -0.0'],
  // Statements
  ["{% for c in 'abc' %}{{ c }}{% if c == 'a' %}{% continue %}{% endif %}!{% break %}{% endfor %}", 'ab!'],
  ['{% for x in missing %}a{% endfor %}{% for a, b in [(1, 2)] %}{{ b }}{% endfor %}', '2'],
  ["{% macro m(namespace) %}{% for _ in 'a' %}{{ namespace }}{% endfor %}{% endmacro %}{{ m('n') }}", 'n'],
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
  ['{{ 1 + }}', 'Unexpected token: CloseExpression'],
  ['{% for x in d %}', 'a tag or a block is not closed'],
  ['{% break %}', 'break or continue is outside a loop'],
  ['{{ [0x1f] }}', 'the number 0x1f is not supported'],
  ['{{ big + 1 }}', 'arithmetic on integers past 2^53 is not supported'],
  ['{{ 3 ** 40 }}', 'arithmetic on integers past 2^53 is not supported'],
  ["{{ '%#x' % 255 }}", 'the format %# is not supported'],
  ["{{ 'ab'.center(5) }}", "the str has no 'center'"],
  ["{{ strftime_now('%j') }}", 'the date format %j is not supported'],
  ['{% for x in d %}{{ loop.depth }}{% endfor %}', 'loop.depth is not supported'],
  ['{% set ns = namespace(n=0) %}{% for x in d if not ns.n %}{% set ns.n = loop.index %}{% endfor %}', 'own condition'],
  ["{{ 'a' * 10 ** 10 }}", 'limit of 16777216 repeated characters'],
  ['{{ [1] * 10 ** 10 }}', 'limit of 16777216 repeated items'],
  ["{{ '%9999999999d' % 1 }}", 'limit of 16777216 repeated characters'],
  ['{{ 10 ** 10000000000 }}', 'not a finite real number'],
  ["{{ ('1' * 5000) | from_json }}", 'limit of 4300 digits'],
])('%s fails, and says why', (source, message) => expect(() => render(source)).toThrow(message));

test('a template that runs too long is stopped', () => {
  let now = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => (now += 1000));
  onTestFinished(() => clock.mockRestore());
  expect(() => render('{% for _ in range(100000) %}{% endfor %}')).toThrow('limit of 20 seconds');
});

test('dates are written as in Python', () => {
  const format = '%d %b %Y, %B %-d, %A %F %I:%M %p %%';
  expect(strftime(format, new Date(2026, 2, 5, 14, 7))).toBe('05 Mar 2026, March 5, Thursday 2026-03-05 02:07 PM %');
});
