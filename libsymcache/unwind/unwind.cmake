target_sources(symcache_objects PRIVATE unwind/table.c)
