// Writes the C++ side of operations.ts, step.ts and the table of tensor types, as headers in the build folder.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SERVED_TYPES } from '../../gguf/tensor-types.js';
import { type Field, type Fields, type OperationSchema, pascalCase, type StructType } from './fields.js';
import { OPERATIONS } from './operations.js';
import * as step from './step.js';
import { type WordType, wordEnums, wordStructs } from './words.js';

type AnyField = Field<unknown>;

const operations: [string, OperationSchema][] = Object.entries(OPERATIONS);

const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
const indent = (lines: readonly string[]): string[] => lines.map((line) => `  ${line}`);
const block = (head: string, lines: readonly string[], end: string = '}'): string[] => [
  `${head} {`.trim(),
  ...indent(lines),
  end,
];
const enumClass = (head: string, names: readonly string[]): string[] =>
  block(`enum class ${head}`, [names.join(', ')], '};');
const enumerator = (name: string): string => `k${pascalCase(name)}`;
const fieldsOf = ({ base, fields }: StructType): Fields => ({
  ...(base && fieldsOf(base.type as StructType)),
  ...fields,
});

function stepLayout(): string[] {
  const declare = ([key, type]: [string, WordType]): string => {
    if (typeof type === 'string')
      return `${{ i32: 'int32_t', u32: 'uint32_t', f32: 'float' }[type]} ${snakeCase(key)};`;
    return 'enum' in type ? `${type.enum} ${snakeCase(key)};` : `int32_t ${snakeCase(key)}[${type.length}];`;
  };
  const assign = ([key, value]: [string, unknown]): string => `${enumerator(key)} = ${value}`;
  const all = Object.entries(step);
  const enums = all.filter(([, value]) => wordEnums.has(value));
  return [
    ...enums.flatMap(([name, values]) => enumClass(`${name} : int32_t`, Object.entries(values).map(assign))),
    ...all.flatMap(([name, value]) => {
      if (typeof value === 'number') return `constexpr int32_t ${assign([name, value])};`;
      const fields = wordStructs.get(value);
      return fields ? block(`struct ${name}`, Object.entries(fields).map(declare), '};') : [];
    }),
  ];
}

/** Statements that call `visit` on each buffer and matrix within a field. */
function forEachTensor(
  field: AnyField,
  path: string,
  visit: (field: AnyField, path: string, isPrefetched: boolean) => string[],
  inherited: boolean = false,
): string[] {
  const { type } = field;
  const isPrefetched = inherited || field.isPrefetched;
  const within = (inner: AnyField, at: string): string[] => forEachTensor(inner, at, visit, isPrefetched);
  if (type.is === 'struct')
    return Object.entries(fieldsOf(type)).flatMap(([key, member]) => within(member, `${path}.${snakeCase(key)}`));
  if (type.is === 'optional') return within(type.of, `(*${path})`).map((line) => `if (${path}) ${line}`);
  if (type.is === 'list') return within(type.of, 'item').map((line) => `for (auto& item : ${path}) ${line}`);
  return type.is === 'value' && ['Buffer', 'Matrix'].includes(type.cpp) ? visit(field, path, isPrefetched) : [];
}

function structs(): { includes: Set<string>; lines: string[] } {
  const includes = new Set<string>();
  const shared = new Map<string, string[]>();
  const typeOf = ({ type }: AnyField, key: string, nested: string[]): string => {
    if (type.is === 'value') return type.cpp;
    if (type.is === 'derived') return 'int';
    if (type.is === 'optional') return `std::optional<${typeOf(type.of, key, nested)}>`;
    if (type.is === 'list') return `std::vector<${typeOf(type.of, key.replace(/s$/, ''), nested)}>`;
    const name = type.name ?? pascalCase(key);
    if (type.is === 'enum') shared.set(name, enumClass(name, type.values.map(enumerator)));
    else if (!type.name) nested.push(...declare(name, type));
    else if (type.header) includes.add(type.header);
    else shared.set(name, declare(name, type));
    return name;
  };
  const declare = (name: string, { base, fields }: StructType, methods: string[] = []): string[] => {
    const nested: string[] = [];
    const members = Object.entries(fields).map(([key, field]) => `${typeOf(field, key, nested)} ${snakeCase(key)};`);
    return block(
      `struct ${name}${base ? ` : ${typeOf(base, '', [])}` : ''}`,
      [...nested, ...members, ...methods],
      '};',
    );
  };
  const declarations = operations.flatMap(([kind, { scope, struct }]) => {
    const scopeValue =
      typeof scope === 'string'
        ? `Scope::${enumerator(scope)}`
        : `${scope.field} == Over::kOutputs ? Scope::kOutputs : Scope::kRows`;
    const skips = forEachTensor(struct, '(*this)', ({ type }, path) =>
      type.is === 'value' && type.read === 'batched' ? [`if (!(${type.args.at(-1)})) ${path}.skip_rows(count);`] : [],
    );
    const prefetches = forEachTensor(struct, '(*this)', (_, path, isPrefetched) =>
      isPrefetched ? [`visit(${path});`] : [],
    );
    return declare(pascalCase(kind), struct.type as StructType, [
      `Scope scope() const { return ${scopeValue}; }`,
      ...block('void skip_rows([[maybe_unused]] int count)', skips),
      ...block('void for_each_prefetched([[maybe_unused]] const auto& visit) const', prefetches),
    ]);
  });
  const lines = [
    ...[...shared.values()].flat(),
    ...declarations,
    `using Operation = std::variant<${operations.map(([kind]) => pascalCase(kind)).join(', ')}>;`,
    'inline Scope scope_of(const Operation& any) { return std::visit([](const auto& op) { return op.scope(); }, any); }',
  ];
  return { includes, lines };
}

/** Statements that fill `target`, check it, and then give it its own name for the expressions that follow. */
function read(
  field: AnyField,
  key: string,
  target: string,
  depth: number,
  source: string = `in${depth}.child("${key}")`,
): string[] {
  const { type } = field;
  const [reader, inner] = [`in${depth}`, `it${depth}`];
  const lines: string[] = [];
  if (type.is === 'value') lines.push(`${target} = ${reader}.${type.read}(${[`"${key}"`, ...type.args].join(', ')});`);
  else if (type.is === 'derived') lines.push(`${target} = ${type.value};`);
  else if (type.is === 'enum')
    lines.push(`${target} = ${reader}.choice<${type.name}>("${key}", {"${type.values.join('", "')}"});`);
  else if (type.is === 'optional')
    lines.push(
      ...block(`if (${reader}.has("${key}"))`, [`${target}.emplace();`, ...read(type.of, key, `(*${target})`, depth)]),
    );
  else if (type.is === 'list')
    lines.push(
      ...block(`for (const Fields& item : ${reader}.children("${key}"))`, [
        `${target}.emplace_back();`,
        ...read(type.of, key, `${target}.back()`, depth, 'item'),
      ]),
    );
  else
    lines.push(
      ...block('', [
        `const OperationReader in${depth + 1} = ${reader}.with(${source});`,
        `auto& ${inner} = ${target};`,
        ...Object.entries(fieldsOf(type)).flatMap(([name, member]) =>
          read(member, name, `${inner}.${snakeCase(name)}`, depth + 1),
        ),
      ]),
    );
  return [
    ...lines,
    `[[maybe_unused]] const auto& ${snakeCase(key)} = ${target};`,
    ...field.checks.map(([condition, message]) => `require(${condition}, ${JSON.stringify(message)});`),
  ];
}

function readers(): string[] {
  return block('inline Operation read_operation(const OperationReader& in0)', [
    'const std::string kind = in0.text("kind");',
    ...operations.flatMap(([kind, { struct }]) =>
      block(`if (kind == "${kind}")`, [
        `${pascalCase(kind)} op{};`,
        ...read(struct, kind, 'op', 0, 'in0'),
        'return op;',
      ]),
    ),
    'throw std::runtime_error("there is no operation " + kind);',
  ]);
}

/** `slicesRows`: the back end may run an operation that works row by row on part of a step. */
function prototypes(slicesRows: boolean): string[] {
  return operations.map(([kind, { scope }]) => {
    const name = pascalCase(kind);
    const kernel =
      slicesRows && scope !== 'step' && scope !== 'outputs' && scope !== 'gather' ? `RowKernel<${name}>` : 'Kernel';
    return `${kernel} prepare(Device& device, const ${name}& op);`;
  });
}

/** Writes `generated/` in the folder. A header that would not change is left alone, so nothing is compiled again. */
export function generateHeaders(buildFolder: string): void {
  const write = (name: string, namespace: string, includes: readonly string[], body: readonly string[]): void => {
    const path = join(buildFolder, 'generated', name);
    const head = [
      '// Generated from src/addon/schema. Do not edit.',
      '#pragma once',
      ...includes.map((header) => `#include <${header}>`),
    ];
    const text = [...head, `namespace ${namespace} {`, ...body, '}', ''].join('\n');
    if (!existsSync(path) || readFileSync(path, 'utf8') !== text) writeFileSync(path, text);
  };
  mkdirSync(join(buildFolder, 'generated'), { recursive: true });
  const { includes, lines } = structs();
  write('step_layout.h', 'octavo', ['cstdint'], stepLayout());
  const types = SERVED_TYPES.map(({ name, id, blockSize, blockBytes }) => `X(${[name, id, blockSize, blockBytes]})`);
  write('tensor_types.h', 'octavo', [], [`#define OCTAVO_TENSOR_TYPES(X) ${types.join(' ')}`]);
  write('ops.h', 'octavo', ['optional', 'variant', 'vector', 'native/program/tensors.h', ...includes], lines);
  write('read_operation.h', 'octavo::napi', ['bit', 'native/napi/operation_reader.h'], readers());
  write('cpu_ops.h', 'octavo::cpu', ['native/cpu/device.h'], prototypes(false));
  write('cuda_ops.h', 'octavo::cuda', ['native/cuda/device.h'], prototypes(true));
}
