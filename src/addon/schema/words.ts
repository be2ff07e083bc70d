// Structs of 32-bit words that TypeScript and C++ share. TypeScript gets offsets, and codegen.ts the declarations.

export type WordType = 'i32' | 'u32' | 'f32' | { readonly length: number } | { readonly enum: string };

/** Each field's offset, and the struct's size, in words. */
export type WordStruct<Field extends string> = Readonly<Record<Field | 'size', number>>;

export const wordStructs = new Map<unknown, Readonly<Record<string, WordType>>>();
export const wordEnums = new Set<unknown>();

export function wordStruct<Field extends string>(fields: Record<Field, WordType>): WordStruct<Field> {
  let size = 0;
  const offsets = Object.entries<WordType>(fields).map(([name, type]) => {
    const at = size;
    size += typeof type === 'object' && 'length' in type ? type.length : 1;
    return [name, at];
  });
  const struct = Object.fromEntries([...offsets, ['size', size]]) as WordStruct<Field>;
  wordStructs.set(struct, fields);
  return struct;
}

export function wordEnum<const Values extends Record<string, number>>(values: Values): Values {
  wordEnums.add(values);
  return values;
}
