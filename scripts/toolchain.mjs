// Finds the tools that the native build needs. Plain JavaScript, since it runs before anything is compiled.
import { spawnSync } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';

/** @param {string} message @returns {never} */
export function fail(message) {
  console.error(`octavo: ${message}`);
  process.exit(1);
}

/** @param {string} name a program's name or path @returns {string | undefined} */
function which(name) {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const candidates = name.includes('/') ? [resolve(name)] : folders.map((folder) => join(folder, name));
  return candidates.find((path) => {
    try {
      accessSync(path, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}

/** @returns {void} */
export function requireHostTools() {
  const compilers = process.env.CXX ? process.env.CXX.split(' ', 1) : ['c++', 'g++', 'clang++'];
  if (!compilers.some(which)) fail('no C++ compiler was found: install g++ 11 or later (apt install g++)');
  if (!which('cmake')) fail('CMake was not found: install CMake 3.20 or later (apt install cmake)');
  if (!which('ninja') && !which('make')) fail('CMake needs make or Ninja: install one (apt install make)');
}

/** @returns {string | undefined} */
function findNvcc() {
  const { CUDACXX, CUDA_HOME, CUDA_PATH } = process.env;
  if (CUDACXX) return which(CUDACXX) ?? fail(`CUDACXX names ${CUDACXX}, which is not a program`);
  const homes = [CUDA_HOME, CUDA_PATH].filter(Boolean).map((home) => `${home}/bin/nvcc`);
  return [...homes, 'nvcc', '/usr/local/cuda/bin/nvcc'].map(which).find(Boolean);
}

/** @returns {string[]} such as ['120'] */
function presentArchitectures() {
  const query = spawnSync('nvidia-smi', ['--query-gpu=compute_cap', '--format=csv,noheader'], { encoding: 'utf8' });
  const found = query.status === 0 ? (query.stdout.match(/^\d+\.\d$/gm) ?? []) : [];
  return [...new Set(found.map((version) => version.replace('.', '')))].filter((number) => Number(number) >= 80);
}

/**
 * What to build for GPUs, going by OCTAVO_CUDA_ARCHS: a list such as "90,120", "all", "ptx" for no machine code, or
 * "none". By default, the GPUs that are present, or sm_120.
 * @returns {{ nvcc: string, architectures: string[], summary: string }}
 */
export function chooseCuda() {
  const wanted = process.env.OCTAVO_CUDA_ARCHS;
  const cpuOnly = (/** @type {string} */ why) => ({ nvcc: '', architectures: [], summary: `the CPU only (${why})` });
  if (wanted === 'none') return cpuOnly('OCTAVO_CUDA_ARCHS=none');
  const nvcc = findNvcc();
  if (!nvcc && wanted) fail(`OCTAVO_CUDA_ARCHS is ${wanted}, but nvcc was not found: install the CUDA toolkit`);
  if (!nvcc) return cpuOnly('nvcc was not found; install the CUDA 13 toolkit to use GPUs');
  if (wanted === 'ptx') return { nvcc, architectures: [], summary: 'the CPU and CUDA (PTX only)' };
  const chosen = wanted === 'all' ? ['80', '90', '100', '120'] : wanted ? wanted.split(',') : presentArchitectures();
  if (!chosen.every((number) => /^\d+$/.test(number))) {
    fail(`OCTAVO_CUDA_ARCHS is "${wanted}": use a list such as 90,120, or all, ptx or none`);
  }
  const architectures = chosen.length > 0 ? chosen : ['120'];
  return { nvcc, architectures, summary: `the CPU and CUDA (sm_${architectures.join(', sm_')})` };
}
