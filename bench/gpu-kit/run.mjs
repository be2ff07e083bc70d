// Unlike --import, this finds tsx from any working folder.
import 'tsx';

await import('./main.ts');
