// Given to Node with --import, this lets Octavo start under OCTAVO_EMULATOR_LAUNCH_ONLY. The probe of the links and a
// worker's check at start would refuse a GPU that runs nothing, so they still run.
import { workerSettings, wrapOpenDevice } from '../support/wrap-devices.mjs';

const setLaunchOnly = (on) => {
  process.env.OCTAVO_EMULATOR_LAUNCH_ONLY = on ? '1' : '';
};

wrapOpenDevice((open, { kind, tpGroup }) => {
  if (kind !== 'cuda') return open();
  // Ranks that are threads share the switch.
  tpGroup?.exchange(0);
  setLaunchOnly(false);
  const device = open();
  tpGroup?.exchange(0);
  if (!workerSettings) setLaunchOnly(true);
  return {
    ...device,
    // A rank captures its graphs once its check has passed, and before it reads a weight.
    captureGraphs(programs) {
      setLaunchOnly(true);
      return device.captureGraphs(programs);
    },
  };
});
