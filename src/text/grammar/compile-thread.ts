import { serveTasks } from '../task-pool.js';
import { compile } from './compile.js';

export default serveTasks(compile);
