// Given to Node with --import, this loads the addon at OCTAVO_TEST_ADDON in place of the usual one.
import { loadInPlaceOfAddon } from '../support/other-addon.mjs';

loadInPlaceOfAddon((load) => load(process.env.OCTAVO_TEST_ADDON));
