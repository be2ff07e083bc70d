// Seeded random templates. In a rule, «name» stands for a draw from that rule.
import { pick } from '../fuzz/values.js';
import type { Random } from '../support/random.js';

const { raw } = String;

/** Alternatives are parted by ¦ or by line ends. */
const of = (text: string): string[] => text.trim().split(/\s*[¦\n]\s*/);

/** As JSON, which keeps 1.0 and the order of the keys. */
export const VARIABLES: string = raw`{
  "s": "\n  Hello, wörld 👋 \n", "code": "def f():\n\treturn 'a'\r\n\n  x = \"<b>\"\u001f\u0085\ufeff",
  "one": 1.0, "n": 7, "big": 12345678901234567890, "tiny": 1e-7, "nothing": null, "nan": "nan",
  "words": ["b", "a", "B", "A", "é", "b"], "nums": [3, 1.0, -2, 1, true, 2.5],
  "d": {"b": 1.0, "2": [null, true], "items": "own", "A": {"k": "it's"}},
  "rows": [{"k": "b", "v": 2, "o": {"p": 1}}, {"k": "A", "v": 1, "o": {"p": 0}}, {"k": "a", "v": 2, "x": null}]
}`;

/** What ends a draw that has gone deep. */
const LEAVES: Readonly<Record<string, readonly string[]>> = {
  str: of(raw`
    s ¦ code ¦ '' ¦ 'a' ¦ 'ab' ¦ ' ' ¦ '\n' ¦ ',' ¦ 'a,b,,c' ¦ ' a  b c ' ¦ 'aaa' ¦ "it's" ¦ '<a & "b">' ¦ '👋x👋' ¦ '\uff21'
    '12' ¦ '-3.5' ¦ ' 1_0 ' ¦ '0x1f' ¦ '1e3' ¦ nan ¦ 'Hello World' ¦ "o'neil mc-coy (jr)" ¦ 'ÉTÉ ß' ¦ 'ΟΔΟΣ' ¦ '\d\x41\101\\'
    'a' "b" ¦ '}} %}' ¦ '-- a --' ¦ '²' ¦ 'x\ty\n\tz'`),
  int: of('0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ 5 ¦ n ¦ 12 ¦ 0x1_0 ¦ true'),
  num: of(
    '0 ¦ 1 ¦ -7 ¦ 255 ¦ 1234567 ¦ big ¦ one ¦ tiny ¦ 0.5 ¦ 2.5 ¦ -1.5 ¦ 0.1 ¦ 2.675 ¦ 1e16 ¦ 9.999 ¦ -0.0 ¦ 1_234.5 ¦ false',
  ),
  bool: of('true ¦ False'),
  seq: of(
    "words ¦ nums ¦ rows ¦ [] ¦ [1, 2, 3,] ¦ ['a'] ¦ () ¦ (1,) ¦ ('b', 'a') ¦ [[2, 1], [1, 3]] ¦ range(3) ¦ [none, '']",
  ),
  lazy: of('words ¦ nums ¦ rows ¦ d ¦ s'),
  dict: of("d ¦ {} ¦ {'a': 1, 'B': 0} ¦ {1: 'x', 1.0: 'y', none: 2} ¦ rows[0] ¦ {'a': {'b': {}}}"),
  any: of("none ¦ nothing ¦ missing ¦ 1 ¦ '1' ¦ one ¦ true ¦ [1] ¦ 0 ¦ ''"),
  body: of('a ¦ {{ x }} ¦ {{ y }} ¦ {{ ns.v }}'),
};

const RULES: Readonly<Record<string, readonly string[]>> = {
  any: of(`
    «str» ¦ «str» ¦ «num» ¦ «int» ¦ «bool» ¦ «seq» ¦ «dict» ¦ («any» or «any») ¦ («any» and «any») ¦ («any» if «any»)
    («any» if «any» else «any») ¦ «seq»[«int»] ¦ «seq».0 ¦ «dict»[«key»] ¦ «dict».b ¦ «dict».A.k ¦ «dict».get(«key»)
    «dict».get(«key», «any») ¦ («lazy» | first) ¦ («seq» | last) ¦ («lazy» | «extreme»«byCase») ¦ (rows | «extreme»(attribute=«path»))
    («any» | default(«any»)) ¦ («any» | d(«any», true)) ¦ («dict» | attr('b')) ¦ («any» «arithmetic» «any») ¦ «any».nope
    «dict».«view»() ¦ range(«int», «int», «int») ¦ namespace(a=«any») ¦ («num» «arithmetic» «int» «arithmetic» «int»)
    («str» + «num» ~ «str») ¦ (-«num» | abs) ¦ («int» ~ «int» * «int») ¦ (not «any» in «seq»)`),
  str: of(`
    «str».«strip»() ¦ «str».«strip»(«str») ¦ «str».«strip»(none) ¦ «str».«case»() ¦ «str».replace(«str», «str») ¦ «str».zfill(«int»)
    «str».replace(«str», «str», «int») ¦ «str».«pad»(«int») ¦ «str».«pad»(«int», '*') ¦ «str».join(«lazy») ¦ «str».expandtabs(«int»)
    «str».removeprefix(«str») ¦ «str».removesuffix(«str») ¦ «str»[«int»] ¦ «str»[«slice»] ¦ («str» + «str») ¦ («any» ~ «any»)
    («str» * «int») ¦ («int» * «str») ¦ («any» | «textFilter») ¦ («str» | «textFilter») ¦ («str» | trim(«str»)) ¦ («str» | reverse)
    («str» | replace(«str», «any»)) ¦ («str» | replace(«str», «str», count=«int»)) ¦ («str» | center(«int»)) ¦ («str» | indent)
    («str» | indent(«int», «bool», blank=«bool»)) ¦ («str» | indent('> ', first=true)) ¦ («str» | truncate(«int», «bool», '.', 0))
    («str» | truncate(9)) ¦ («lazy» | join) ¦ («lazy» | join(«str»)) ¦ (rows | join(', ', attribute=«path»)) ¦ («any» | tojson)
    («any» | tojson(«jsonOption», «jsonOrder»)) ¦ ('«percent»' % «num») ¦ ('«percent»' % «any») ¦ ('«percent» %% %s' % («num», «any»))
    ('%(b)s %(A)r' % «dict») ¦ ('%*.*f' % («int», «int», «num»)) ¦ ('%s-%s' | format(«any», «any»)) ¦ ('%(a)s' | format(a=«any»))
    '{} {{}} {}'.format(«any», «any») ¦ '{1!r} {0!a} {k}'.format(«any», «any», k=«any») ¦ '{0[b]} {0.A.k}'.format(«dict»)
    '{:«spec»}'.format(«num») ¦ '{:«spec»}'.format(«num») ¦ '{:«align»«width»«precision»}'.format(«str») ¦ '{:{}}'.format(«any», «int»)`),
  int: of(`
    («any» | length) ¦ («seq» | count) ¦ («str» | wordcount) ¦ «str».«search»(«str») ¦ «str».«search»(«str», «int») ¦ «seq».count(«any»)
    «str».«search»(«str», «int», «int») ¦ «seq».index(«any») ¦ («int» - «int») ¦ («int» // «int») ¦ («int» % «int»)`),
  num: of(`
    («num» «arithmetic» «num») ¦ («int» ** 2) ¦ (2 ** «int») ¦ (-«num») ¦ (+«num») ¦ («num» | abs) ¦ («num» | round) ¦ («num» | round(«int»))
    («num» | round(1, 'ceil')) ¦ («num» | round(method='floor')) ¦ («any» | int) ¦ («str» | int(-1, 16)) ¦ («any» | float) ¦ («lazy» | sum)
    («str» | float(default=none)) ¦ (rows | sum(attribute='v', start=«num»))`),
  bool: of(`
    («any» «comparison» «any») ¦ («any» == «any») ¦ («num» «comparison» «num» «comparison» «num») ¦ («str» «comparison» «str»)
    («seq» «comparison» «seq») ¦ («dict» == «dict») ¦ («any» in «lazy») ¦ («str» not in «str») ¦ («key» in «dict») ¦ (not «any»)
    («any» is «test») ¦ («any» is «test») ¦ («any» is not «test») ¦ («any» is «binaryTest»(«any»)) ¦ («int» is «binaryTest» 2)
    («any» is in «seq») ¦ («any» is sameas false) ¦ («any» is none or «any») ¦ «str».«predicate»() ¦ «str».«affix»(«str»)
    «str».«affix»((«str», «str»)) ¦ «str».«affix»(«str», «int», «int»)`),
  seq: of(`
    [«any», «any»] ¦ («any», «any») ¦ («lazy» | list) ¦ («lazy» | list) ¦ («lazy» | list) ¦ «seq»[«slice»] ¦ («seq» + «seq») ¦ («seq» * «int»)
    «str».«split»() ¦ «str».«split»(«str») ¦ «str».«split»(«str», «int») ¦ «str».«split»(maxsplit=«int») ¦ «str».splitlines(«switch»)
    «str».partition(«str») ¦ «str».rpartition(«str») ¦ («lazy» | sort«byCase») ¦ («lazy» | sort(reverse=true)) ¦ («dict» | dictsort«byCase»)
    (rows | sort(attribute='v,k', reverse=«switch»)) ¦ («dict» | dictsort(by='value', reverse=true)) ¦ (rows | groupby(«path»))
    (rows | groupby('k', case_sensitive=true) | map(attribute='grouper') | list)`),
  lazy: of(`
    «seq» ¦ «seq» ¦ «any» ¦ «dict».«view»() ¦ («dict» | items) ¦ («lazy» | unique«byCase») ¦ (rows | unique(attribute=«path»))
    («lazy» | reverse) ¦ («lazy» | map('«textFilter»')) ¦ («lazy» | map('replace', 'a', 'b')) ¦ («lazy» | map(attribute=«path»))
    (rows | map(attribute=«path», default=«any»)) ¦ («lazy» | «select») ¦ («lazy» | «select»('«test»')) ¦ (rows | «select»attr(«path»))
    («lazy» | «select»('«binaryTest»', «any»)) ¦ (rows | «select»attr(«path», '«comparison»', «any»)) ¦ (rows | «select»attr(«path», '«test»'))
    («lazy» | batch(«int»)) ¦ («lazy» | batch(4, 'x')) ¦ («lazy» | slice(«int»)) ¦ («lazy» | slice(4, fill_with=0))`),
  dict: of(
    `{«key»: «any», «key»: «any»} ¦ dict(a=«any») ¦ dict(«dict», b=«any») ¦ dict(«dict» | items) ¦ dict(**«dict») ¦ «dict».copy()`,
  ),
  body: of(`
    «body»«body» ¦ «body»«body»«body» ¦ {{ «any» }} ¦ {% set x = «any» %} ¦ {% set x, y = «seq» %} ¦ {% set y = 1, 2 %} ¦ {% set ns.v = ns.v ~ x %}
    {% if «any» %}«body»{% elif x %}«body»{% else %}«body»{% endif %} ¦ {% set y %}«body»{% endset %} ¦ {% set y | upper %}«body»{% endset %}
    {% for x in «lazy» %}«round»«round»{% else %}«body»{% endfor %} ¦ {% for x in «lazy» if x and ns.v | length < 5 %}«round»«round»{% endfor %}
    {% for x, y in «dict».items() %}«round»{% endfor %} ¦ {% for x, (y, z) in [(1, 'ab')] %}{{ z }}«round»{% endfor %}
    {% for x in [1, [2, [3]], 4] recursive %}{{ loop.depth }}{{ loop(x) if x is sequence else x }}{% endfor %}
    {% filter trim | replace('a', 'b') %} «body» {% endfilter %} ¦ {% with x = «any», y = x %}«body»{% endwith %}
    {% generation %}«body»{% endgeneration %} ¦ {% macro m(x, y=«any») %}«body»«special»{% endmacro %}«use»
    {% set g = «lazy» %}{{ g | first }}{{ g | list }} ¦ {% set j = joiner('-') %}{{ j() }}a{{ j() }}b
    {% set c = cycler(1, 2) %}{{ c.next() }}{{ c.current }}{{ c.next() }}{{ c.next() }} ¦ {{ raise_exception(«str») if «bool» }}`),
  round: of(`
    «body» ¦ «body» ¦ {{ loop.«loopField» }} ¦ {{ loop.«loopField» }} ¦ {{ loop.cycle('a', 'b') }} ¦ {{ loop.changed(x) }}
    {% if loop.index > «int» %}{% break %}{% endif %} ¦ {% if «any» %}{% continue %}{% endif %}`),
  special: of('- ¦ - ¦ {{ varargs }} ¦ {{ kwargs }} ¦ {{ caller(x) if caller }}'),
  use: of(`
    {{ m() }} ¦ {{ m(«any») | length }} ¦ {{ m(1, none, 3) }} ¦ {{ m(y=«any», x=2) }} ¦ {{ m(1, z=2) }} ¦ {{ m(*«seq») }}
    {% call(y) m(«any») %}«body»{% endcall %}`),
  layout: of(`
    «gap»«tag»«gap»«tag»«gap»«tag»«gap»
    «gap»{%«sign» if true «sign»%}«gap»«tag»«gap»{%«sign» endif «sign»%}«gap»
    «gap»{%«sign» raw «minus»%}«gap»{{ a }}«gap»{%«sign» endraw «sign»%}«gap»`),
  tag: [
    `{{«sign» 'v' «minus»}}`,
    '{#«sign» c «sign»#}',
    '{%«sign» set x = 1 «sign»%}',
    "{{ '%}\n  {%' }}",
    '{{\n{1: {}}}}',
  ],
  gap: [
    '',
    '',
    ' ',
    '\n',
    '\n',
    '\t ',
    '\n  ',
    '\r\n',
    '\n\n',
    ' \n ',
    'a',
    ' a ',
    '-}\n',
    '\n {-',
    '\u00a0',
    '«gap»«gap»',
  ],
  sign: ['', '', '-', '+'],
  switch: of('true ¦ false'),
  minus: ['', '-'],
  percent: ['%«flag»«flag»«width»«precision»«percentType»'],
  flag: ['', '', '', '-', '+', ' ', '#', '0'],
  percentType: [...'ssrddixXoeEfFgG'],
  spec: ['«align»«plus»«hash»«zero»«width»«grouping»«precision»«specType»'],
  align: ['', '', '', '<', '>', '^', '*^', '_='],
  plus: ['', '', '+', ' ', '-'],
  hash: ['', '', '', '#'],
  zero: ['', '', '0'],
  width: ['', '3', '8', '13'],
  grouping: ['', '', '', ',', '_'],
  precision: ['', '', '.0', '.2', '.11'],
  specType: ['', '', '', ...'dbxXoeEfgG%'],
  slice: of('«int»: ¦ :«int» ¦ «int»:«int» ¦ ::«int» ¦ «int»:«int»:«int» ¦ : ¦ none:«int»:-1'),
  key: of("'b' ¦ '2' ¦ 2 ¦ 1 ¦ 'a' ¦ 'A' ¦ true ¦ none ¦ 'k' ¦ (1, 'a') ¦ 0.5"),
  path: of("'k' ¦ 'v' ¦ 'o.p' ¦ 'x' ¦ 0"),
  byCase: ['', '', '(case_sensitive=true)'],
  jsonOption: of("indent=2 ¦ indent=0 ¦ indent='..' ¦ indent=none ¦ true ¦ ensure_ascii=false ¦ separators=(',', ':')"),
  jsonOrder: of('sort_keys=true ¦ sort_keys=false'),
  ...Object.fromEntries(
    Object.entries({
      affix: 'startswith endswith',
      arithmetic: '+ - * / // %',
      binaryTest: 'eq equalto ne lt le gt ge greaterthan lessthan divisibleby',
      case: 'upper lower title capitalize swapcase casefold',
      comparison: '== != < <= > >=',
      extreme: 'min max',
      loopField: 'index index0 revindex revindex0 first last length previtem nextitem depth0',
      pad: 'center ljust rjust',
      predicate:
        'isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper',
      search: 'find rfind index rindex count',
      select: 'select reject',
      split: 'split rsplit',
      strip: 'strip lstrip rstrip',
      test: 'boolean callable defined escaped even false float integer iterable lower mapping none number odd sequence string true undefined upper',
      textFilter: 'string string trim upper lower title capitalize safe e forceescape',
      view: 'items keys values',
    }).map(([name, words]) => [name, words.split(' ')]),
  ),
};

function expand(random: Random, pattern: string, depth: number): string {
  return pattern.replace(/«(\w+)»/g, (_, name: string) => {
    const leaves = LEAVES[name];
    const choices = leaves && depth <= random.below(4) ? leaves : RULES[name];
    if (!choices) throw new Error(`there is no rule ${name}`);
    return expand(random, pick(random, choices), depth - 1);
  });
}

const STARTS = of(`
  {{ «str» }} ¦ {{ «str» }} ¦ {{ «num» }} ¦ {{ «int» }} ¦ {{ «bool» }} ¦ {{ «bool» }} ¦ {{ «seq» }} ¦ {{ «seq» }} ¦ {{ [«any»] }} ¦ «layout»
  {% set ns = namespace(v='') %}«body»«body»{{ x }}{{ y }}{{ ns.v }}`);

export const randomTemplate = (random: Random): string => expand(random, pick(random, STARTS), 4);
