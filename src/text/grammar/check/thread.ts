import { serveTasks } from '../../task-pool.js';
import { faultOf } from './fault.js';

export default serveTasks(faultOf);
