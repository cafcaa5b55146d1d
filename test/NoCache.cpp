// Part of every unit test: tests count compilations, and leave the user's cache alone.
#include <cstdlib>

// Before any other constructor, since one may parse a module.
[[gnu::constructor(101)]] static void switchCacheOff() { setenv("NORMFUSE_CACHE_DIR", "off", 1); }
