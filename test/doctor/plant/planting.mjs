// The places where a fault can be planted.

/** `edit` changes an operation on its way to the back end. */
export const inCompile = (edit) => (device) => ({ compile: (operations) => device.compile(operations.map(edit)) });

/** `around(device, operation, run, extent)` replaces the running of the operations that are run alone. */
export const inRun = (around) => (device) => {
  const operations = new Map();
  return {
    compile(list) {
      const program = device.compile(list);
      operations.set(program.id, list[0]);
      return program;
    },
    run: (program, extent) => around(device, operations.get(program.id), () => device.run(program, extent), extent),
  };
};

export function valuesOf(device, buffer) {
  const values = new (buffer.format === 'i32' ? Int32Array : Float32Array)(buffer.rows * buffer.width);
  device.read(buffer, values);
  return values;
}

/** `load(real, device, tensors, name, share)` replaces the loading of one weight. */
export const inLoading = (chosen, load) => ({
  module: ['worker/load-weight.js', 'loadWeight'],
  wrap: (real, device, tensors, name, share) =>
    name === chosen ? load(device, tensors, name, share) : real(device, tensors, name, share),
});
