# CPack runs this on the staged files, for what Debian's policy asks and CPack does not do.
if(NOT IS_DIRECTORY "${CPACK_TEMPORARY_DIRECTORY}")
  message(FATAL_ERROR "CPack did not say where it staged the files")
endif()

file(GLOB_RECURSE files "${CPACK_TEMPORARY_DIRECTORY}/*")
foreach(file ${files})
  if(file MATCHES "/man1/[^/]+\\.1$")
    execute_process(COMMAND gzip -9n ${file} COMMAND_ERROR_IS_FATAL ANY)
  elseif(file MATCHES "\\.a$")
    execute_process(COMMAND ${CPACK_EADEM_STRIP} --strip-debug ${file} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

# Folders are made under the builder's umask.
execute_process(COMMAND chmod -R u=rwX,go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
