/* What `symcache run` and the plugin agree on. Neither is for users to set. */
#pragma once

#define PLUGIN_FILE "symcache-plugin.so"

/* The name of an abstract socket, to which the plugin sends a byte once it is in a tracer. */
#define WATCHER_VARIABLE "SYMCACHE_RUN_WATCHER"

/* Appended to ASAN_OPTIONS along with that, since ASan otherwise refuses any preload. */
#define ASAN_ALLOWANCE "verify_asan_link_order=0"
