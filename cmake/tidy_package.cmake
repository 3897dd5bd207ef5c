# CPack runs this on the files of the .deb, before it packs them.
set(root ${CPACK_TEMPORARY_DIRECTORY})
execute_process(COMMAND find ${root} -path */man/man1/*.1 -exec gzip -9n {} + COMMAND_ERROR_IS_FATAL ANY)
# Folders are made with the builder's umask.
execute_process(COMMAND chmod -R u=rwX,go=rX ${root} COMMAND_ERROR_IS_FATAL ANY)
