import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join, matchesGlob } from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../src/package-root.js';

const read = (path) => readFileSync(packagePath(path), 'utf8');
const prose = (page) => read(page).replace(/^```[\s\S]*?^```|<!--[\s\S]*?-->/gm, '');

const PAGES = [
  ...readdirSync(packagePath('')),
  ...readdirSync(packagePath('docs'), { recursive: true }).map((file) => `docs/${file}`),
  'demo/README.md',
].filter((file) => file.endsWith('.md'));

const LINKS = PAGES.flatMap((page) =>
  [
    ...prose(page)
      .replace(/`[^`\n]*`/g, '')
      .matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g),
  ].map(([, file, anchor]) => ({ page, target: file ? join(dirname(page), file) : page, anchor })),
);

/** As GitHub makes them, which numbers a heading's repeats. */
function anchorsOf(page) {
  const slugs = [...prose(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const repeats = slugs.slice(0, index).filter((earlier) => earlier === slug).length;
    return repeats > 0 ? `${slug}-${repeats}` : slug;
  });
}

const { files } = JSON.parse(read('package.json'));
const ships = (path) => files.some((entry) => matchesGlob(path, entry) || path.startsWith(`${entry}/`));

test('every relative link leads to a file, and to a heading in it', () => {
  expect(LINKS.length).toBeGreaterThan(50);
  const broken = LINKS.filter(
    ({ target, anchor }) => !existsSync(packagePath(target)) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the package holds the users' pages and all that they link to, and no contributors' page", () => {
  expect(PAGES.filter(ships)).toEqual(PAGES.filter((page) => dirname(page) === 'docs' || page === 'CHANGELOG.md'));
  expect(LINKS.filter(({ page, target }) => ships(page) && !ships(target))).toEqual([]);
});

test("the README's table leads to every page", () => {
  const listed = LINKS.filter(({ page }) => page === 'README.md').map(({ target }) => target);
  expect(PAGES.filter((page) => page.startsWith('docs/') && !listed.includes(page))).toEqual([]);
});
