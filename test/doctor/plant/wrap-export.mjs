// A module hook: calls to one exported function go to `globalThis.plantedWrapper(real, ...args)`.
let target;

export function initialize(data) {
  target = data;
}

export function load(url, context, next) {
  const [path, name] = target;
  if (!url.endsWith(`/dist/${path}`)) return next(url, context);
  const real = JSON.stringify(`${url}?real`);
  const source = `export * from ${real};
    import { ${name} as real } from ${real};
    export const ${name} = (...args) => globalThis.plantedWrapper(real, ...args);`;
  return { format: 'module', source, shortCircuit: true };
}
