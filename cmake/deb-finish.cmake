# CPack runs this on the staged files. Debian keeps manual pages compressed, and the modes must
# not depend on the builder's umask.
file(GLOB_RECURSE page ${CPACK_TEMPORARY_DIRECTORY}/symcache.1)
execute_process(COMMAND gzip -9n ${page} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND chmod -R go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
